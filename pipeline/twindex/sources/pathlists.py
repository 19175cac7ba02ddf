"""A list of image paths: plain text with one on each line, or a CSV file with a column of them."""

import posixpath
import unicodedata
from collections.abc import Hashable, Iterator
from functools import lru_cache, partial
from itertools import chain
from pathlib import PurePosixPath

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.sources.archives import is_archive
from twindex.sources.columns import IsItem, table_by_cells, table_by_titles
from twindex.sources.keys import utf8_name
from twindex.sources.kinds import is_image_name
from twindex.sources.sheets import SEPARATORS, first_lines, parse_rows, read_lines
from twindex.sources.trees import Fault, File, Tree, fault_of

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_SAMPLE_ROWS = 40
_MOST_TITLES = 5  # lines of a list that is merely empty


def is_path_list(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def listed_files(tree: Tree, root: str, location: str) -> Iterator[File | Fault]:
    """Each file that the list names, once. Relative paths start at `root`, the list's own folder."""
    seen: set[Hashable] = set()
    titles = 0
    find = lru_cache(4096)(partial(_find, tree, root))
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


def _cells(path: str, exists: IsItem) -> Iterator[str]:
    """The cells of the column that holds the paths, or whole lines if no separator does better."""
    rest = read_lines(path)
    first = first_lines(rest)
    sample = [line for line in first if not line.startswith("# ")]
    table = table_by_titles(sample, _SAMPLE_ROWS)
    table = table or table_by_cells(sample, _SAMPLE_ROWS, exists, ["", *SEPARATORS, " "])
    columns = table.key_columns(exists) or [0]
    if len(columns) > 1:
        raise InputError(
            f"several columns of {path} hold paths: {table.header.titles(columns)}; "
            "title the right one `path` in a header"
        )
    cells = (row.cell(columns[0]) for row in parse_rows(path, chain(first, rest), table.separator))
    return (cell for cell in cells if cell.strip())
