"""Choosing the separator, the header and the columns of a label file or a list of paths.

An option wins, then a title, then what the cells name. A tie is an error. docs/labels.md has the rules.
"""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from twindex.sources.kinds import is_image_name
from twindex.sources.sheets import SEPARATORS, Row, first_rows

_PATH_TITLES = {"path", "filepath", "imagepath", "imgpath"}
_FILE_TITLES = {"key", "file", "filename", "image", "imagename", "imagefile", "img", "photo", "picture"}
_ID_TITLES = {"id", "imageid", "name", "row"}
_KEY_TITLES = _PATH_TITLES | _FILE_TITLES | _ID_TITLES
_LABEL_TITLES = {"label", "labels", "labelname"}
_VAGUE_TITLES = {"tag", "target", "group", "kind", "type"}
_CLASS_TITLES = {"class", "classname", "category", "categoryname"} | _VAGUE_TITLES
_KNOWN_TITLES = _KEY_TITLES | _LABEL_TITLES | _CLASS_TITLES
_HEADER_ROWS = 30
SCIENTIFIC = re.compile(r"\s*\d([.,]\d+)?[eE]\+\d+\s*")

IsItem = Callable[[str], bool]


class Table(NamedTuple):
    """The start of a file, split at one separator. The options are titles that the user gave."""

    separator: str
    header: Row  # without cells if there is none; the data starts below its line
    rows: list[Row]  # the first of the data
    key_option: str | None = None
    label_option: str | None = None

    @property
    def width(self) -> int:
        return len(self.header.cells) or max((len(row.cells) for row in self.rows), default=0)

    def values(self, column: int) -> set[str]:
        return {cell for row in self.rows if (cell := row.cell(column)).strip()}

    def titled_keys(self) -> list[int]:
        return self._titled(self.key_option, self.label_option, _PATH_TITLES, _FILE_TITLES)

    def key_columns(self, is_item: IsItem) -> list[int]:
        """The columns that the first rule to apply gives for the items' names: several in a tie."""
        if titled := self.titled_keys():
            return titled
        values = {column: self.values(column) for column in self.possible_keys()}
        images = [column for column in values if any(map(_is_image, values[column]))]
        naming = [column for column in values if any(map(is_item, values[column]))]
        if images:  # a number names `12.jpg` by chance, but a file name does not
            return [column for column in images if column in naming] or sorted({*images, *naming})
        # Labels never outnumber their items. Among more columns, one may be a mere counter.
        most = max((len(values[column]) for column in naming), default=0)
        least = most if len(self.filled()) == 2 else most / 10
        return [each for each in naming if len(values[each]) >= least] or _with_title(self.header, _ID_TITLES)

    def label_columns(self, key: int) -> list[int]:
        """Likewise for the labels, given the column of keys."""
        others = [column for column in self.filled() if column not in (key, self.index_column)]
        if len(others) > 1:
            others = [column for column in others if column not in self._identifiers()]
        titled = [column for column in self.titled_labels() if column != key]
        if (
            len(titled) == 1
            and not self.label_option
            and titled[0] in _with_title(self.header, _VAGUE_TITLES)
        ):
            return sorted({*titled, *others})
        return titled or others

    def only_identifies(self, column: int) -> bool:
        """Whether the column is titled like `id`, and no two rows share a value as those of one class do."""
        if column not in self._identifiers() or column in self.titled_labels():
            return False
        return 1 < len(self.values(column)) == sum(bool(row.cell(column).strip()) for row in self.rows)

    def possible_keys(self) -> list[int]:
        """The columns that may name items: all but the one whose title says that it holds the labels."""
        labels = self.titled_labels()
        return [column for column in self.filled() if [column] != labels]

    def has_key_title(self, column: int) -> bool:
        return column in _with_title(self.header, _KEY_TITLES)

    @property
    def index_column(self) -> int | None:
        """The first column of three or more, if pandas left it without a title."""
        return (
            0 if len(self.header.cells) > 2 and plain_title(self.header.cell(0)) in ("", "unnamed0") else None
        )

    def filled(self) -> list[int]:
        return [column for column in range(self.width) if self.values(column)]

    def titled_labels(self) -> list[int]:
        return self._titled(self.label_option, self.key_option, _LABEL_TITLES, _CLASS_TITLES)

    def _identifiers(self) -> list[int]:
        return _with_title(self.header, _KEY_TITLES - {"name"})  # a name may be that of a class

    def _titled(self, option: str | None, other_option: str | None, *ranks: set[str]) -> list[int]:
        """The columns that the option names, or else those with a title of the first rank that has any."""
        if option:
            return _named(self.header, option)
        taken = _named(self.header, other_option) if other_option else []
        found = ([each for each in _with_title(self.header, rank) if each not in taken] for rank in ranks)
        return next(filter(None, found), [])


def table_by_titles(
    lines: list[str], count: int, key_option: str | None = None, label_option: str | None = None
) -> Table | None:
    """Up to `count` rows under the first that has the options' titles or, without options, two known ones."""
    options = [option for option in (key_option, label_option) if option]
    for separator in SEPARATORS:
        for row in filter(_may_be_header, first_rows(lines, separator, _HEADER_ROWS)):
            if all(_named(row, each) for each in options) if options else _known_titles(row) > 1:
                rows = [each for each in first_rows(lines, separator, count) if each.line > row.line]
                return Table(separator, row, rows, key_option, label_option)
    return None


def table_by_cells(lines: list[str], count: int, is_item: IsItem, separators: Sequence[str]) -> Table:
    """Up to `count` rows, split at the first of the separators under which a column names the most items."""

    def split(separator: str) -> Table:
        rows = first_rows(lines, separator, count)
        above = takewhile(lambda row: not any(_is_image(cell) or is_item(cell) for cell in row.cells), rows)
        # A row with a number is data, whose item has left.
        words = [row for row in above if not any(map(_is_number, row.cells))]
        header = max(reversed(words[:_HEADER_ROWS]), key=_known_titles, default=Row(0, []))
        if separator == " " or not _may_be_header(header):
            header = Row(header.line, [])
        return Table(separator, header, [row for row in rows if row.line > header.line])

    def merit(table: Table) -> tuple[int, ...]:
        """If every item is missing, a known title decides, and then the names of images."""
        columns = [table.values(column) for column in range(table.width)] or [set()]
        items, images = (max(sum(map(test, each)) for each in columns) for test in (is_item, _is_image))
        return items, 0 if items else _known_titles(table.header), images

    return max(map(split, separators), key=merit)


def _is_image(cell: str) -> bool:
    return bool(is_image_name(cell.strip()))


def _is_number(cell: str) -> bool:
    return cell.strip().isdigit() or bool(SCIENTIFIC.fullmatch(cell))


def _may_be_header(row: Row) -> bool:
    """A header has two titles or more, and names no image."""
    return sum(bool(cell.strip()) for cell in row.cells) > 1 and not any(map(_is_image, row.cells))


def plain_title(cell: str) -> str:
    """A header's cell without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", cell).casefold()


def _with_title(header: Row, titles: set[str]) -> list[int]:
    return [column for column, cell in enumerate(header.cells) if plain_title(cell) in titles]


def _known_titles(row: Row) -> int:
    return len(_with_title(row, _KNOWN_TITLES)) if _may_be_header(row) else 0


def _named(header: Row, option: str) -> list[int]:
    """The columns with exactly this title, or else with another spelling of it."""
    exact = [column for column, cell in enumerate(header.cells) if cell.strip() == option.strip()]
    return exact or _with_title(header, {plain_title(option)} - {""})
