"""A list of image paths: plain text with one on each line, or a CSV file with a column of them."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.sources.kinds import is_image_name, suffix_of
from twindex.sources.sheets import PATH_TITLES, SEPARATORS, Sheet, head, read_sheet, title
from twindex.sources.trees import Fault, File, Tree, fault_of

_TABLES = (".csv", ".tsv")
_SUFFIXES = (".txt", ".lst", ".list", *_TABLES)
_SAMPLE_ROWS = 200


def is_path_list(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def listed_files(tree: Tree, root: str, location: str) -> Iterator[File | Fault]:
    """Each file that the list names, once. Relative paths start at `root`, the list's own folder."""
    seen: set[str] = set()
    for cell in _cells(read_sheet(location)):
        found = _find(tree, root, cell)
        # A header, a title or a comment names no file and does not look like a path.
        if isinstance(found, Fault) and not is_image_name(found.path) and not seen:
            continue
        if found.path not in seen:
            seen.add(found.path)
            yield found


def _find(tree: Tree, root: str, cell: str) -> File | Fault:
    """A name is taken as written if there is such a file, and else as it would be typed on Windows."""
    for spelling in dict.fromkeys([cell, cell.strip().replace("\\", "/")]):
        path = spelling.removeprefix(root + "/") if is_s3(spelling) else posixpath.normpath(spelling)
        if "://" in path or (is_s3(root) and path.startswith(("/", "../"))):
            return Fault(
                spelling, f"a list can name only local files, or objects under {root}", passing=False
            )
        if path.startswith("/") and PurePosixPath(path).is_relative_to(root):
            path = str(PurePosixPath(path).relative_to(root))
        try:
            return tree.file(path)
        except OSError as error:
            fault = fault_of(path, error, missing="there is no such file")
    return fault


def _cells(sheet: Sheet) -> Iterator[str]:
    lines = [
        line for line in re.split(r"\r\n|\r|\n", sheet.text) if line.strip() and not line.startswith("# ")
    ]
    # A line of a plain list is one path, commas and all.
    plain = sum(bool(is_image_name(line.strip())) for line in lines[:_SAMPLE_ROWS])
    tries = []
    for separator in SEPARATORS:
        rows = head(sheet, separator, _SAMPLE_ROWS)
        for column in range(max((len(row.cells) for row in rows), default=0)):
            images = sum(bool(is_image_name(row.cell(column).strip())) for row in rows)
            titles = [title(row.cell(column)) for row in islice(rows, 30) if len(row.cells) > 1]
            # Of a column of paths and one of bare names, the paths are meant.
            rank = 2 if {"path", "filepath", "imagepath"} & set(titles) else bool(PATH_TITLES & set(titles))
            tries.append(((images, rank), separator, column))
    (images, rank), separator, column = best = max(
        tries, default=((0, 0), ",", 0), key=lambda found: found[0]
    )
    if not rank and plain >= images and (suffix_of(sheet.path) not in _TABLES or not column):
        return iter(lines)
    if any(other[:2] == best[:2] and other != best for other in tries):
        raise InputError(
            f"several columns of {sheet.path} hold paths; name the right one `path` in a header row"
        )
    return (row.cell(column) for row in sheet.rows(separator) if row.cell(column).strip())
