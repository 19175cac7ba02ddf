"""Ids in a text file, one on each line, or in a column of a CSV file."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import BinaryIO

from twindex.errors import InputError
from twindex.sources.columns import SCIENTIFIC, plain_title
from twindex.sources.matrices.files import FileVersion
from twindex.sources.options import SourceOptions
from twindex.sources.rows import RowNames
from twindex.sources.sheets import SEPARATORS, Row, first_lines, first_rows, read_lines

_TITLE_RANKS = (
    re.compile("id|ids|key|keys"),
    re.compile("(image|img|item|photo|file)?(path|name|id|key)s?|file|image|img|photo|uid|uuid|url"),
)
_ENDS_IN_ID = re.compile(r"[A-Za-z_ ]+([_ ](?i:id)|Id|ID)")
_SAVETXT_NUMBER = re.compile(r"-?\d\.\d{18}e\+(0\d|1[0-4])")  # NumPy's default format, which loses no digit
_HEADER_ROWS = 30
_MOST_TITLES = 5  # rows down to the header
_MARK_EVERY = 65_536
_NO_SEPARATOR = "\0"  # for a table of one column, whose cells may be quoted but are never split


@dataclass(frozen=True)
class TextIds:
    """The driver reads the file once, and marks where a worker can begin."""

    file: FileVersion
    separator: str  # "" if each whole line is an id
    column: int
    first_line: int  # the lines above it are a title or a header; from 1
    skips_blanks: bool = True  # or else an empty row stands for a row without an id
    rows: int = 0
    marks: tuple[int, ...] = ()  # the offset in bytes of every `_MARK_EVERY`th id

    def read_names(self, start: int, stop: int, labelled: bool) -> RowNames:
        mark, skipped = divmod(start, _MARK_EVERY)
        with self.file.open() as file:
            found = islice(self._ids(file, self.marks[mark]), skipped, skipped + stop - start)
            return RowNames([text for _, text in found])

    def counted(self) -> "TextIds":
        """The same with its `rows` and `marks`."""
        marks, rows = [], 0
        with self.file.open() as file:
            for rows, (offset, _) in enumerate(self._ids(file, 0), 1):
                if rows % _MARK_EVERY == 1:
                    marks.append(offset)
        return replace(self, rows=rows, marks=tuple(marks))

    def _ids(self, file: BinaryIO, start: int) -> Iterator[tuple[int, str]]:
        """Each id from the row at the offset `start` on, with the offset of its own row."""
        file.seek(start)
        end, number = start, 0

        def lines() -> Iterator[str]:
            nonlocal end, number
            with io.TextIOWrapper(file, "utf-8", newline="") as decoded:
                for number, line in enumerate(decoded, 1):
                    end += len(line.encode())
                    if start or number >= self.first_line:
                        yield line.removeprefix("\ufeff")

        rows = (
            csv.reader(lines(), delimiter=self.separator, skipinitialspace=True) if self.separator else None
        )
        offset = start
        try:
            for cells in rows or ([line] for line in lines()):
                text = cells[self.column].strip() if self.column < len(cells) else ""
                if "+" in text:
                    text = self._without_exponent(text, number)
                if text or not self.skips_blanks or "".join(cells).strip():
                    yield offset, text
                offset = end
        except csv.Error as error:
            raise InputError(f"{self.file.name}, line {number}: a quote is never closed ({error})") from None
        except UnicodeDecodeError:
            raise InputError(f'{self.file.name} is not UTF-8 text; save it as "CSV UTF-8"') from None

    def _without_exponent(self, text: str, line: int) -> str:
        if _SAVETXT_NUMBER.fullmatch(text) and float(text).is_integer():
            return str(int(float(text)))
        if SCIENTIFIC.fullmatch(text):
            raise InputError(
                f"{self.file.name}, line {line}: the id {text} is in scientific notation, and may have lost "
                "digits. Save the ids as text"
            )
        return text


def inspect_text(file: FileVersion, options: SourceOptions, expected: int) -> TextIds:
    """Empty rows count only if that gives the `expected` number of ids. The caller checks that number."""
    layout = _layout(file, options)
    ids = layout.counted()
    if (
        ids.rows < expected
        and (with_blanks := replace(layout, skips_blanks=False).counted()).rows == expected
    ):
        return with_blanks
    return ids


def _layout(file: FileVersion, options: SourceOptions) -> TextIds:
    """Find the header and the column. A first line is never dropped merely because the count then fits."""
    lines, option = first_lines(read_lines(file.name)), options.key_column
    is_table = file.name.lower().endswith((".csv", ".tsv"))
    splits = {separator: first_rows(lines, separator, _HEADER_ROWS) for separator in SEPARATORS}
    # The separator is the one that gives most rows several cells. A plain list of ids may hold any of them.
    separator = max(splits, key=lambda each: sum(len(row.cells) > 1 for row in splits[each]))
    rows = splits[separator]
    if not rows:
        return TextIds(file, "", 0, 1)
    several = 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)
    one_column = _NO_SEPARATOR if is_table else ""

    def below(header: Row, column: int) -> TextIds:
        return TextIds(file, separator if len(header.cells) > 1 else one_column, column, header.line + 1)

    # Only in a table can a title stand above the header: in a list, `id` further down is an id.
    if several:
        headers = [row for row in rows if _filled(row) > 1][:_MOST_TITLES] or rows[:1]
        if _titled(rows[0], _TITLE_RANKS[0]):  # it may head one column of ids like `a|1`
            headers.append(rows[0])
    else:
        headers = rows[:1] + [
            row for row in rows[1:_MOST_TITLES] if is_table and _titled(row, _TITLE_RANKS[0])
        ]
    for row in headers:
        if option and (columns := _titled(row, re.compile(re.escape(plain_title(option) or "\0")))):
            return below(row, columns[0])
    if option and not options.shared_columns:
        raise InputError(
            f"{file.name} has no column `{option}` for --key-column; its first row has {_cells(headers[0])}"
        )
    for row in headers:
        if columns := _id_columns(row):
            if len(columns) > 1:
                raise InputError(
                    f"several columns of {file.name} could hold the ids: {row.titles(columns)}; "
                    "name one with --key-column"
                )
            return below(row, columns[0])
    first = rows[0]
    if not several:  # pandas titles a column without a name `0`
        unnamed = first.cells == ["0"] and len(rows) > 1 and not re.fullmatch(r"[1-9]\d*", rows[1].cell(0))
        return TextIds(file, one_column, 0, first.line + (unnamed and is_table))
    if len(first.cells) == 2 and not first.cell(0) and first.cell(1):  # pandas' index, and one column
        return TextIds(file, separator, 1, first.line + 1)
    if is_table or separator == "\t":
        raise InputError(
            f"no column of {file.name} is titled `id` or `key`: its first row has {_cells(headers[0])}. "
            "Name the column of ids with --key-column, or give the file a header"
        )
    return TextIds(file, "", 0, 1)


def _id_columns(row: Row) -> list[int]:
    """The columns with a title of the first rank that has any, and at last those like `product_id`."""
    vague = [column for column, cell in enumerate(row.cells) if _ENDS_IN_ID.fullmatch(cell.strip())]
    return next(filter(None, (_titled(row, rank) for rank in _TITLE_RANKS)), vague)


def _titled(row: Row, titles: re.Pattern[str]) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if titles.fullmatch(plain_title(cell))]


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _cells(row: Row) -> str:
    return row.titles(range(len(row.cells)))
