"""A list of image paths: plain text with one on each line, or a CSV file with a column of them."""

import posixpath
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.sources.archives import is_archive
from twindex.sources.keys import utf8_name
from twindex.sources.kinds import is_image_name
from twindex.sources.sheets import (
    FILE_TITLES,
    ID_TITLES,
    PATH_TITLES,
    SEPARATORS,
    Row,
    column_names,
    first_lines,
    first_rows,
    is_image_cell,
    may_be_header,
    parse_rows,
    read_lines,
    title,
)
from twindex.sources.trees import Fault, File, Tree, fault_of

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_TITLES = (ID_TITLES, FILE_TITLES, PATH_TITLES)  # from the least sure to the surest
_SAMPLE_ROWS = 40
_MOST_TITLES = 5  # lines of a list that is merely empty


def is_path_list(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def listed_files(tree: Tree, root: str, location: str) -> Iterator[File | Fault]:
    """Each file that the list names, once. Relative paths start at `root`, the list's own folder."""
    seen: set[Hashable] = set()
    titles = 0
    find = lru_cache(4 * _SAMPLE_ROWS)(partial(_find, tree, root))
    for cell in _cells(location, lambda cell: isinstance(find(cell), File)):
        found = find(cell)
        # A comment, or a title or header above the first path, names no file.
        if isinstance(found, Fault) and (cell.startswith("#") or not (seen or _is_entry(found))):
            titles += not cell.startswith("#")
            continue
        # As two items, two spellings of one file would pass for copies, and one of them be deleted.
        entry = tree.entry(found.path) if isinstance(found, File) else found.path
        if entry not in seen:
            seen.add(entry)
            yield found
    if not seen and titles > _MOST_TITLES:
        raise InputError(
            f"{location} is read as a list of paths, but names no file in {root}. "
            "If it holds features, save them as .npy or .h5"
        )


def _is_entry(fault: Fault) -> bool:
    """Whether what could not be found was surely meant as a path."""
    path = fault.path
    return bool(is_image_name(path)) or is_archive(path) or ("/" in path and " " not in path)


def _find(tree: Tree, root: str, cell: str) -> File | Fault:
    """A name is taken as written if there is such a file, and else as Windows or macOS would spell it."""
    typed = cell.strip().replace("\\", "/")
    spellings = [cell, typed, unicodedata.normalize("NFD", typed), unicodedata.normalize("NFC", typed)]
    faults = {}
    for spelling in map(utf8_name, dict.fromkeys(spellings)):
        path = spelling.removeprefix(root + "/") if "://" in spelling else posixpath.normpath(spelling)
        if "://" in path or (is_s3(root) and path.startswith(("/", "../"))):
            return Fault(
                spelling, f"a list can name only local files, or objects under {root}", passing=False
            )
        if path.startswith("/") and PurePosixPath(path).is_relative_to(root):
            path = str(PurePosixPath(path).relative_to(root))
        try:
            return tree.file(path)
        except OSError as error:
            where = "" if path.startswith("/") else f" in {root}, the list's folder"
            faults[spelling] = fault_of(path, error, missing=f"there is no such file{where}")
    return faults[utf8_name(typed)]


class _Column(NamedTuple):
    """One way to read a list, and how its first rows fare under it."""

    separator: str
    number: int
    header: Row | None
    sureness: int  # of its title: 3 for `path`, 0 for none
    found: int  # cells that name a file
    images: int  # cells that end in an image's suffix

    def merit(self) -> tuple[bool, int, bool, int, int]:
        """A title wins over a count of files, but only `path` does so with all its files missing."""
        usable = bool(self.found or (self.images and self.sureness == len(_TITLES)))
        return usable, self.sureness, bool(self.images), self.found, self.images


def _cells(path: str, exists: Callable[[str], bool]) -> Iterator[str]:
    """The list's entries: its lines, or the cells of the column that holds the paths."""

    def counts(cells: Iterable[str]) -> tuple[int, int]:
        names = [cell for cell in cells if cell.strip()]
        return sum(map(exists, names)), sum(map(is_image_cell, names))

    rest = read_lines(path)
    first = first_lines(rest)
    columns = []
    for separator in SEPARATORS + " ":
        rows = first_rows(first, separator, _SAMPLE_ROWS)
        above = takewhile(lambda row: not any(counts(row.cells)), rows if separator != " " else [])
        headers = [row for row in above if may_be_header(row)]
        header = max(reversed(headers), key=lambda row: max(map(_sureness, row.cells)), default=None)
        for number in range(max((len(row.cells) for row in rows), default=0)):
            sureness = _sureness(header.cell(number)) if header else 0
            found, images = counts(row.cell(number) for row in rows)
            columns.append(_Column(separator, number, header, sureness, found, images))
    best = max(columns, key=_Column.merit, default=_Column(",", 0, None, 0, 0, 0))
    # A line of a plain list is one path, commas and all.
    lines = [line.rstrip("\r\n") for line in first if line.strip()]
    if not best.sureness and counts(lines[:_SAMPLE_ROWS]) >= (best.found, best.images):
        return chain(lines, (line.rstrip("\r\n") for line in rest if line.strip()))
    # Which of two columns is meant must not depend on how many of their files are missing today.
    rivals = [
        each.number
        for each in columns
        if each.separator == best.separator
        and each.merit()[:3] == best.merit()[:3]
        and (each.found or each.images)
    ]
    if len(rivals) > 1:
        raise InputError(
            f"several columns of {path} hold paths: {column_names(rivals, best.header)}; "
            "title the right one `path` in a header"
        )
    cells = (row.cell(best.number) for row in parse_rows(path, chain(first, rest), best.separator))
    return (cell for cell in cells if cell.strip())


def _sureness(cell: str) -> int:
    return next((rank for rank, titles in enumerate(_TITLES, 1) if title(cell) in titles), 0)
