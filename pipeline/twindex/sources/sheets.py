"""CSV files as spreadsheets save them: any common separator, empty rows, a title above the header."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from twindex.errors import InputError
from twindex.sources.trees import open_tree

SEPARATORS = ",;\t|"
PATH_TITLES = frozenset(
    {"key", "path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "imageid"}
    | {"img", "photo", "picture", "name", "id", "row"}
)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    path: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return io.StringIO(self.text, newline="").readlines()

    def rows(self, separator: str, careful: bool = True) -> Iterator[Row]:
        """Those that are not empty. Cells keep their trailing spaces, which a file's name may have.

        If `careful`, a row of several lines must be well formed: a stray quote swallows the rows after it.
        """
        parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        reader, line = parse(self.lines), 1
        try:
            for cells in reader:
                if careful and reader.line_num > line:
                    next(parse(self.lines[line - 1 : reader.line_num], strict=True))
                if any(cell.strip() for cell in cells):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line}: a quote is never closed ({error})") from None


def read_sheet(path: str) -> Sheet:
    try:
        with open_tree(path).open("") as file:
            text = file.read().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path}, line {line}: this is not UTF-8 text; save it as "CSV UTF-8"') from None
    if "\0" in text:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"')
    return Sheet(path, text)


def head(sheet: Sheet, separator: str, count: int) -> list[Row]:
    """The first rows, as far as they parse: the wrong separator can make any file look malformed."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice(sheet.rows(separator, careful=False), count))
    return rows


def title(cell: str) -> str:
    """A header's cell without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", cell).casefold()
