"""A list of image paths: plain text with one on each line, or a CSV file with a column of them."""

import posixpath
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial
from operator import itemgetter
from pathlib import PurePosixPath

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.sources.archives import is_archive
from twindex.sources.keys import utf8_name
from twindex.sources.kinds import is_image_name
from twindex.sources.sheets import PATH_TITLES, SEPARATORS, Sheet, head, read_sheet, title
from twindex.sources.trees import Fault, File, Tree, fault_of

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_SURE_TITLES = {"path", "filepath", "imagepath"}  # beside a column of bare names, these are meant
_SAMPLE_ROWS = 40
_MOST_TITLES = 5  # lines of a list that is merely empty


def is_path_list(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def listed_files(tree: Tree, root: str, location: str) -> Iterator[File | Fault]:
    """Each file that the list names, once. Relative paths start at `root`, the list's own folder."""
    seen: set[Hashable] = set()
    titles = 0
    find = lru_cache(4 * _SAMPLE_ROWS)(partial(_find, tree, root))
    for cell in _cells(read_sheet(location), lambda cell: isinstance(find(cell), File)):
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
    """A name is taken as written if there is such a file, and else as it would be typed on Windows."""
    cell = utf8_name(cell)
    for spelling in dict.fromkeys([cell, cell.strip().replace("\\", "/")]):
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
            fault = fault_of(path, error, missing=f"there is no such file{where}")
    return fault


def _cells(sheet: Sheet, exists: Callable[[str], bool]) -> Iterator[str]:
    """Of all ways to read the file, the one whose first rows name the most images."""

    def score(cells: Iterable[str]) -> tuple[int, int]:
        names = [cell for cell in cells if cell.strip()]
        return sum(map(exists, names)), sum(bool(is_image_name(name.strip())) for name in names)

    tries = []
    for separator in SEPARATORS + " ":
        rows = head(sheet, separator, _SAMPLE_ROWS)
        for column in range(max((len(row.cells) for row in rows), default=0)):
            titles = {title(row.cell(column)) for row in rows if len(row.cells) > 1 and separator != " "}
            rank = 2 if _SURE_TITLES & titles else int(bool(PATH_TITLES & titles))
            found, named = score(row.cell(column) for row in rows)
            tries.append(((found, rank, named), separator, column))
    (found, rank, named), separator, column = best = max(tries, default=((0, 0, 0), "", 0), key=itemgetter(0))
    # A line of a plain list is one path, commas and all.
    lines = [line.rstrip("\r\n") for line in sheet.lines if line.strip()]
    if not rank and score(lines[:_SAMPLE_ROWS]) >= (found, named):
        return iter(lines)
    if any(other[:2] == best[:2] and other != best for other in tries):
        raise InputError(f"several columns of {sheet.path} hold paths; name the right one `path` in a header")
    return (row.cell(column) for row in sheet.rows(separator) if row.cell(column).strip())
