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
from twindex.sources.kinds import is_image_name
from twindex.sources.trees import open_tree

SEPARATORS = ",;\t|"

# Titles of a column that names items, from the surest to the least sure.
PATH_TITLES = frozenset({"path", "filepath", "imagepath", "imgpath"})
FILE_TITLES = frozenset(
    {"key", "file", "filename", "image", "imagename", "imagefile", "img", "photo", "picture"}
)
ID_TITLES = frozenset({"id", "imageid", "name", "row"})

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_FIRST_CHARACTERS = 1 << 20


class Row(NamedTuple):
    line: int  # on which the row starts, from 1
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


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
    """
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


def title(cell: str) -> str:
    """A header's cell without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", cell).casefold()


def is_image_cell(cell: str) -> bool:
    """Whether a cell ends in the suffix of an image."""
    return bool(is_image_name(cell.strip()))


def may_be_header(row: Row) -> bool:
    """A header has two titles or more, and names no image."""
    return sum(bool(cell.strip()) for cell in row.cells) > 1 and not any(map(is_image_cell, row.cells))


def column_names(columns: Iterable[int], header: Row | None) -> str:
    """Columns as a message names them: by their titles, or else by their numbers from 1."""
    titles = {column: header.cell(column).strip() if header else "" for column in columns}
    return ", ".join(f"`{text}`" if text else f"column {column + 1}" for column, text in titles.items())
