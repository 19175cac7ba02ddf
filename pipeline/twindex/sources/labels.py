"""Labels for items: from their folders, or from a CSV file. A label is always text, even `007` or `NA`.

A label file is matched in three steps, none of which needs all the keys or all the rows at once:

1. `probe_groups` says which keys are needed to choose the file's columns.
2. `read_labels` streams the rows.
3. `match_labels` joins rows to keys. Both may be partitioned by `name_group`.
"""

import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from twindex.errors import InputError
from twindex.sources.label_columns import ColumnChooser
from twindex.sources.names import Names, name_group
from twindex.sources.sheets import first_lines, parse_rows, read_lines

__all__ = [
    "LabelRow",
    "folder_labels",
    "match_labels",
    "name_group",
    "no_match_error",
    "probe_groups",
    "read_labels",
    "unmatched_remark",
]


class LabelRow(NamedTuple):
    line: int
    name: str  # of an item, as the file spells it
    label: str  # "" for none


def folder_labels(keys: Sequence[str]) -> list[str]:
    """The name of the folder that each item is in; none for an item at the top."""
    return [key.rpartition("/")[0].rpartition("/")[2] for key in keys]


def probe_groups(path: str, key_column: str | None = None, label_column: str | None = None) -> set[str]:
    """The name groups whose keys `read_labels` needs; none if the header or the options settle the columns.

    Raises for a file that cannot be read or is not text, and for titles that tie or are missing.
    """
    lines = read_lines(path)
    try:
        chooser = ColumnChooser(path, first_lines(lines), key_column, label_column)
    except InputError as error:
        raise InputError(f"{error}. --labels takes a CSV file, `folders` or `none`") from None
    deque(lines, maxlen=0)
    if Path(path).is_fifo():
        raise InputError(f"{path} is a pipe, which can be read only once; save the labels to a file")
    return set(map(name_group, chooser.cells_to_look_up()))


def read_labels(
    path: str, root: str, keys: Sequence[str], key_column: str | None = None, label_column: str | None = None
) -> Iterator[LabelRow]:
    """The data rows of a label file; none if nothing in it tells the columns.

    `root` is the folder at which keys start. `keys` must hold all those in the groups of `probe_groups`.
    """
    lines, names = read_lines(path), Names(keys, root, path)
    first = first_lines(lines)
    is_item = cache(lambda cell: names.find(cell) is not None)
    columns = ColumnChooser(path, first, key_column, label_column).choose(is_item)
    if columns is None:
        return
    for row in parse_rows(path, chain(first, lines), columns.separator):
        if row.line <= columns.header_line:
            continue
        label = unicodedata.normalize("NFC", row.cell(columns.label).strip())
        if "".join(row.cells[columns.width :]).strip():
            raise InputError(
                f"{path}, line {row.line}: more than the {columns.width} cells of the other rows; "
                f"put quotes around a name or a label that holds {columns.separator!r}"
            )
        if columns.separator in label and ("\n" in label or "\r" in label):
            raise InputError(f"{path}, line {row.line}: a quote is never closed")
        yield LabelRow(row.line, row.cell(columns.key), label)


def match_labels(
    rows: Iterable[LabelRow], keys: Sequence[str], path: str, root: str
) -> tuple[list[str], list[LabelRow]]:
    """Each key's label, or "", and the rows that name no key. Raises if an item is given two labels."""
    names = Names(keys, root, path)
    labels, lines, unmatched = [""] * len(keys), [0] * len(keys), []
    for row in rows:
        if (place := names.find(row.name)) is None:
            unmatched.append(row)
        elif row.label and labels[place] not in ("", row.label):
            raise InputError(
                f"{path}, lines {lines[place]} and {row.line}: {keys[place]} has two labels, "
                f"{labels[place]!r} and {row.label!r}; keep one"
            )
        elif row.label:
            labels[place], lines[place] = row.label, row.line
    return labels, unmatched


def unmatched_remark(path: str, count: int, first: LabelRow, example_key: str | None = None) -> str:
    """What a run says of its unmatched rows. Give `example_key` if no item got a label."""
    remark = f"Rows of {path} that match no item: {count:,}, such as {first.name!r} on line {first.line}."
    if example_key is None:
        return remark
    return f"{remark} No item has a label. Keys look like {example_key!r}; --key-column names their column."


def no_match_error(path: str, example_key: str) -> InputError:
    """For a file that gave neither a label nor an unmatched row: it is empty, or is no label file."""
    return InputError(
        f"no row of {path} gives a label to an item. It needs two columns, `path` and `label`, "
        f"with paths such as {example_key}"
    )
