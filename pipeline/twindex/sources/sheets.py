"""CSV files as spreadsheets save them: any common separator, empty rows, a title above the header.

Files are streamed, so a reader needs memory only for the first rows, from which it chooses the columns.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from twindex.errors import InputError
from twindex.sources.trees import open_tree

SEPARATORS = ",;\t|"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_FIRST_CHARACTERS = 1 << 20


class Row(NamedTuple):
    line: int  # on which the row starts, from 1
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def titles(self, columns: Iterable[int]) -> str:
        """Columns as a message names them: by their cells in this header, or else by their numbers from 1."""
        cells = {column: self.cell(column).strip() for column in islice(columns, 20)}
        return ", ".join(f"`{text}`" if text else f"column {column + 1}" for column, text in cells.items())


def read_lines(path: str) -> Iterator[str]:
    """The lines of a UTF-8 file, local or in S3, with their line ends."""
    try:
        with io.TextIOWrapper(open_tree(path).open(""), "utf-8-sig", "surrogateescape", newline="") as file:
            for number, line in enumerate(file, 1):
                if _NOT_TEXT.search(line):
                    raise InputError(f'{path}, line {number}: this is not UTF-8 text; save it as "CSV UTF-8"')
                yield line
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def first_lines(lines: Iterator[str]) -> list[str]:
    """Take about the first megabyte from `lines`."""
    taken, size = [], 0
    for line in lines:
        taken.append(line)
        if (size := size + len(line)) >= _FIRST_CHARACTERS:
            break
    return taken


def parse_rows(path: str, lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not empty. Cells keep their trailing spaces, which a file's name may have.

    If `strict`, a row of several lines must be well formed: a stray quote swallows the rows after it.
    With the separator "", each line is one cell, quotes and all.
    """
    if not separator:
        yield from (Row(at, [line.rstrip("\r\n")]) for at, line in enumerate(lines, 1) if line.strip())
        return
    row_lines: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in parse(recorded()):
            if strict and len(row_lines) > 1:
                next(parse(row_lines, strict=True))
            if "".join(cells).strip():
                yield Row(number, cells)
            number += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: a quote is never closed ({error})") from None


def first_rows(lines: list[str], separator: str, count: int) -> list[Row]:
    """Up to `count` rows, as far as they parse: the wrong separator can make any file look malformed."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice(parse_rows("", lines, separator, strict=False), count))
    return rows
