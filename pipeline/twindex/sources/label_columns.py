"""Choosing the separator of a label file, and its columns of keys and of labels, from its first rows.

An option wins, then a title, then what the cells hold. A tie is an error that names the columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from twindex.errors import InputError
from twindex.sources.sheets import (
    FILE_TITLES,
    ID_TITLES,
    PATH_TITLES,
    SEPARATORS,
    Row,
    column_names,
    first_rows,
    is_image_cell,
    may_be_header,
    title,
)

_KEY_TITLES = (PATH_TITLES, FILE_TITLES)
_LABEL_TITLES = (
    frozenset({"label", "labels", "labelname"}),
    frozenset({"class", "classname", "category", "categoryname", "tag", "target", "group", "kind", "type"}),
)
_HEADER_ROWS = 30
_SAMPLE_ROWS = 5000

IsItem = Callable[[str], bool]


class Columns(NamedTuple):
    separator: str
    header_line: int  # rows up to this line hold no data
    width: int
    key: int
    label: int


@dataclass(frozen=True)
class ColumnChooser:
    path: str
    lines: list[str]  # the first of the file
    key_column: str | None
    label_column: str | None

    def cells_to_look_up(self) -> set[str]:
        """The cells of which `choose` must know whether they name an item; none if the header is enough."""
        separators: Sequence[str] = SEPARATORS
        if self._header:
            separator, header = self._header
            if self._titled(header, "key"):
                self.choose(lambda _: False)  # raises for a tie
                return set()
            separators = [separator]
        rows = (row for each in separators for row in self._sample(each) if len(row.cells) > 1)
        return {cell for row in rows for cell in row.cells}

    def choose(self, is_item: IsItem) -> Columns | None:
        """None if no column is titled as one of keys, holds names of images, or names an item."""
        found = self._header or self._layout_from_cells(is_item)
        if not found:
            return None
        separator, header = found
        rows = [row for row in self._sample(separator) if row.line > header.line]
        titles = header if may_be_header(header) else None
        labels = self._titled(header, "label")
        keys = (
            self._titled(header, "key")
            or _naming_columns(rows, labels if len(labels) == 1 else [], is_item)
            or _with_title(header, ID_TITLES)
        )
        if not keys:
            return None
        key = self._only(keys, titles, "key")
        if not labels:  # a title or a total may fill other columns
            rows = [row for row in rows if is_image_cell(row.cell(key)) or is_item(row.cell(key))] or rows
        width = len(titles.cells) if titles else max(len(row.cells) for row in rows)
        filled = [column for column in range(width) if any(row.cell(column).strip() for row in rows)]
        counters = _with_title(header, frozenset({"id", "row"}))
        labels = [column for column in labels or sorted({*filled} - {*counters}) if column != key]
        if not labels:
            return None
        return Columns(separator, header.line, width, key, self._only(labels, titles, "label"))

    @cached_property
    def _header(self) -> tuple[str, Row] | None:
        """The separator and the first row that has the options' titles, or else a title of each kind."""
        options = {"key": self.key_column, "label": self.label_column}
        given = [kind for kind, option in options.items() if option]
        rows = [
            (separator, row)
            for separator in SEPARATORS
            for row in first_rows(self.lines, separator, _HEADER_ROWS)
            if may_be_header(row)
        ]
        for separator, row in rows:
            if given:
                if all(self._titled(row, kind) for kind in given):
                    return separator, row
            elif self._titled(row, "label") and (self._titled(row, "key") or _with_title(row, ID_TITLES)):
                return separator, row
        if given:
            wanted = " and ".join(f"`{options[kind]}` (--{kind}-column)" for kind in given)
            widest = max((row for _, row in rows), key=lambda row: len(row.cells), default=None)
            seen = (
                f"; line {widest.line} has {column_names(range(len(widest.cells)), widest)}" if widest else ""
            )
            raise InputError(
                f"{self.path} has no header with {wanted}{seen}. "
                "Give a column's title, or '' to drop a choice that the index has stored"
            )
        return None

    def _layout_from_cells(self, is_item: IsItem) -> tuple[str, Row] | None:
        """The separator under which most cells name items or images, and the last row above the data.

        For a file that starts with its data, that is an empty row on line 0.
        """

        def score(separator: str) -> tuple[int, int]:
            cells = [cell for row in self._sample(separator) if len(row.cells) > 1 for cell in row.cells]
            return sum(map(is_item, cells)), sum(map(is_image_cell, cells))

        best, separator = max(((score(each), each) for each in SEPARATORS), key=lambda pair: pair[0])
        if not any(best):
            return None
        rows = self._sample(separator)
        first = next(
            place
            for place, row in enumerate(rows)
            if len(row.cells) > 1 and any(is_image_cell(cell) or is_item(cell) for cell in row.cells)
        )
        # Above the first known item, a row that looks like the data is data: its item may have left.
        above = [row for row in rows[: min(first, _HEADER_ROWS)] if not _looks_like(row, rows[first])]
        headers = [row for row in above if may_be_header(row) and len(row.cells) >= len(rows[first].cells)]
        titled = [row for row in headers if self._titled(row, "key") or self._titled(row, "label")]
        if titled:
            return separator, titled[0]
        return separator, headers[-1] if headers else Row(above[-1].line if above else 0, [])

    def _sample(self, separator: str) -> list[Row]:
        return first_rows(self.lines, separator, _SAMPLE_ROWS)

    def _titled(self, header: Row, kind: str) -> list[int]:
        """The columns that the option names, or without it, those with the surest titles of this kind."""
        option, other = self.key_column, self.label_column
        if kind == "label":
            option, other = other, option
        if option:
            return _named(header, option)
        taken = _named(header, other) if other else []
        for titles in _KEY_TITLES if kind == "key" else _LABEL_TITLES:
            if columns := [column for column in _with_title(header, titles) if column not in taken]:
                return columns
        return []

    def _only(self, columns: list[int], header: Row | None, kind: str) -> int:
        if len(columns) > 1:
            remedy = f"choose one with --{kind}-column" if header else "add a header with `path` and `label`"
            raise InputError(
                f"cannot tell which column of {self.path} holds the {kind}s: "
                f"{column_names(columns[:20], header)}; {remedy}"
            )
        return columns[0]


def _with_title(header: Row, titles: frozenset[str]) -> list[int]:
    return [column for column, cell in enumerate(header.cells) if title(cell) in titles]


def _named(header: Row, option: str) -> list[int]:
    exact = [column for column, cell in enumerate(header.cells) if cell.strip() == option.strip()]
    return exact or _with_title(header, frozenset({title(option)} - {""}))


def _naming_columns(rows: list[Row], taken: list[int], is_item: IsItem) -> list[int]:
    """The columns that could hold the keys: those that name at least half as many items as any other."""
    width = max((len(row.cells) for row in rows), default=0)
    cells = {column: [row.cell(column) for row in rows] for column in range(width) if column not in taken}
    names = {
        column: [cell for cell in values if is_image_cell(cell) or is_item(cell)]
        for column, values in cells.items()
    }
    most = max((len(set(each)) for each in names.values()), default=0)
    columns = [column for column, each in names.items() if each and 2 * len(set(each)) >= most]
    # Numbers name `12.jpg` or row 12 by chance. File names do not, and of two columns the labels repeat.
    files = [column for column in columns if any(map(is_image_cell, names[column]))]
    if any(is_item(cell) for column in files for cell in names[column]):
        return files
    distinct = [column for column in columns if len(set(names[column])) == len(names[column])]
    return distinct if distinct and width == 2 and not files else columns


def _looks_like(row: Row, data: Row) -> bool:
    """Whether the row has two cells, numbers and file names where `data` has them, and no known title."""
    known = frozenset().union(ID_TITLES, *_KEY_TITLES)
    kinds = [
        [("." in cell, cell.strip().isdigit()) for cell in each.cells if cell.strip()][:2]
        for each in (row, data)
    ]
    return kinds[0] == kinds[1] and not _with_title(row, known)
