"""Telling the numbers, dates and truth values in a CSV file's cells, as spreadsheets write them.

A column takes a type only if one spelling fits all of its cells. Otherwise it is text, exactly as written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from twindex.errors import InputError
from twindex.numerics import Array

_MISSING = r"(?i)^(|n/?a|<na>|nan|nat|null|none|#n/a|#[a-z/0]+[!?])$"  # the last are a spreadsheet's errors
_FIRST_CELLS = 20

# A leading zero, a plus sign or more digits than the type holds make a code, not a number.
_WHOLE = r"^-?(0|[1-9]\d{0,17})(\.0)?$"
_DECIMAL = r"(?i)^-?(inf|(0|[1-9]\d{0,14}|[1-9]\d{0,2}(GROUP\d{3}){1,4})(POINT\d*)?(e[+-]?\d+)?|POINT\d+)$"
_ACCOUNTING_MINUS = r"^\(([\d.,]+)\)$|^([\d.,]+)-$"
_MARK = r"\d[.,/-]\d"
_ISO = r"^\d{4}-\d\d-\d\d"
_ZONE = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$"
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y:%m:%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class Spelling(NamedTuple):
    name: str
    parse: Callable[[pa.Array], pa.Array]  # text to values, with null for a cell that does not fit


@dataclass
class CellTypes:
    """What one column's cells have shown so far. Give it all of them, then ask `choose_spellings`."""

    fitting: list[Spelling] | None = None  # None until a cell has a value
    example: str = ""  # the first cell with a mark that can be read in two ways
    example_line: int = 0
    misfit: str | None = None  # a cell that spoilt a spelling which fitted most

    def see(self, cells: pa.Array, lines: Array) -> None:
        if self.fitting == [] or not len(values := _values(cells).drop_null()):
            return
        if self.fitting is None:
            first = values[:_FIRST_CELLS]
            self.fitting = [each for each in _SPELLINGS if each.parse(first).null_count < len(first)]
        if not self.example and (at := pc.index(pc.match_substring_regex(cells, _MARK), True).as_py()) >= 0:
            self.example, self.example_line = cells[at].as_py().strip(), int(lines[at])
        for spelling in list(self.fitting):
            if len(misfits := values.filter(spelling.parse(values).is_null())):
                self.fitting.remove(spelling)
                if 2 * len(misfits) < len(values):
                    self.misfit = misfits[0].as_py()


def choose_spellings(path: str, columns: dict[str, CellTypes], separator: str) -> dict[str, Spelling]:
    """The spelling of each column that is not text, by its title.

    Where two spellings fit a column, another column that fits only one of them decides. Raises if none does.
    """
    proven = {each.fitting[0].name for each in columns.values() if each.fitting and len(each.fitting) == 1}
    marks = proven & {"decimal point", "decimal comma"}
    orders = {name[:2] for name in proven if name[:5] in ("%d/%m", "%m/%d", "%d-%m", "%m-%d")}
    chosen = {}
    for title, column in columns.items():
        fitting, doubt = column.fitting or [], None
        names = [each.name for each in fitting]
        # Where commas separate the cells, the decimal mark is a point. Beside tabs, a point is taken for one.
        in_doubt = (
            separator == ";" or (separator != "," and "," in column.example) or marks == {"decimal comma"}
        )
        if names == ["decimal point", "decimal comma"] and column.example and in_doubt:
            fitting = [each for each in fitting if {each.name} == marks]
            doubt = "may have a decimal mark or a mark for thousands; write numbers as 1234 or 1.2340"
        elif {name[:2] for name in names} == {"%d", "%m"}:
            fitting = [each for each in fitting if {each.name[:2]} == orders]
            doubt = "may start with the day or with the month; write dates as 2020-12-31"
        if fitting:
            chosen[title] = fitting[0]
        elif doubt:
            raise InputError(
                f"{path}, line {column.example_line}: {column.example!r} under `{title}` {doubt}"
            )
    return chosen


def typed(cells: pa.Array, spelling: Spelling | None) -> pa.Array:
    """A column's values. An empty cell is null; in a column that is not text, so are `NA` and the like."""
    if spelling:
        return spelling.parse(_values(cells))
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _values(cells: pa.Array) -> pa.Array:
    """The cells with plain digits, spaces and minus signs, and null for those that stand for no value."""
    has_power = pc.match_substring_regex(cells, r"\p{No}")  # normalising would turn 10² into 102
    plain = pc.if_else(has_power, cells, pc.utf8_normalize(cells, "NFKC"))
    plain = pc.utf8_trim_whitespace(pc.replace_substring(plain, "\u2212", "-"))
    plain = pc.replace_substring_regex(plain, _ACCOUNTING_MINUS, r"-\1\2")
    return pc.if_else(pc.match_substring_regex(plain, _MISSING), None, plain)


def _matching(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(cells, pattern), cells, None)


def _truths(cells: pa.Array) -> pa.Array:
    return _matching(cells, "(?i)^(true|false)$").cast(pa.bool_())


def _whole_numbers(cells: pa.Array) -> pa.Array:
    """pandas writes `.0` after those of a column that has a gap."""
    return pc.replace_substring(_matching(cells, _WHOLE), ".0", "").cast(pa.int64())


def _decimals(point: str, group: str, cells: pa.Array) -> pa.Array:
    groups = f"[{group} ']"
    numbers = _matching(cells, _DECIMAL.replace("POINT", f"[{point}]").replace("GROUP", groups))
    return pc.replace_substring(pc.replace_substring_regex(numbers, groups, ""), point, ".").cast(
        pa.float64()
    )


def _times(form: str, kind: pa.DataType, cells: pa.Array) -> pa.Array:
    import pandas as pd

    times = pd.to_datetime(cells.to_pandas(), format=form, errors="coerce", utc=True)
    return pa.array(times).cast(pa.timestamp("us"), safe=False).cast(kind)


def _iso_times(zoned: bool, cells: pa.Array) -> pa.Array:
    cells = pc.if_else(pc.equal(pc.match_substring_regex(cells, _ZONE), zoned), _matching(cells, _ISO), None)
    return _times("ISO8601", pa.timestamp("us", "UTC" if zoned else None), cells)


def _formatted_times(form: str, kind: pa.DataType, cells: pa.Array) -> pa.Array:
    return _times(form, kind, _matching(cells, r"\d"))  # pandas takes `now` and `today` under any format


_SPELLINGS = [  # of those that fit, the first is taken
    Spelling("true or false", _truths),
    Spelling("whole number", _whole_numbers),
    Spelling("decimal point", partial(_decimals, ".", ",")),
    Spelling("decimal comma", partial(_decimals, ",", ".")),
    *(
        Spelling(
            day + time, partial(_formatted_times, day + time, pa.timestamp("us") if time else pa.date32())
        )
        for day in _DAYS
        for time in _TIMES
    ),
    Spelling("ISO 8601", partial(_iso_times, False)),
    Spelling("ISO 8601 with a zone", partial(_iso_times, True)),
]
