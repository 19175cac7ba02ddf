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
from twindex.sources.columns import Table, table_by_cells, table_by_titles
from twindex.sources.key_column import check_numbers, choose_keys, is_settled, tie_error
from twindex.sources.names import Names, name_resolver, spelled
from twindex.sources.names import name_group as name_group
from twindex.sources.roots import Root
from twindex.sources.sheets import SEPARATORS, Row, first_lines, first_rows, parse_rows, read_lines

_SAMPLE_ROWS = 5000


class LabelRow(NamedTuple):
    line: int
    name: str  # of an item, as the file spells it; `name_resolver` may have added its full path
    label: str  # "" for none


def folder_labels(keys: Sequence[str]) -> list[str]:
    """The name of the folder that each item is in; none for an item at the top."""
    return [key.rpartition("/")[0].rpartition("/")[2] for key in keys]


def probe_groups(path: str, key_column: str | None = None, label_column: str | None = None) -> set[str]:
    """The name groups whose keys `read_labels` needs; none if the header or the options settle the columns.

    Raises for a file that cannot be read or is not text, and for titles that tie or are missing.
    """
    if Path(path).is_fifo():
        raise InputError(f"{path} is a pipe, which can be read only once; save the labels to a file")
    lines = read_lines(path)
    try:
        first = first_lines(lines)
    except InputError as error:
        raise InputError(f"{error}. --labels takes a CSV file, `folders` or `none`") from None
    deque(lines, maxlen=0)
    table = _titled_table(path, first, key_column, label_column)
    if table and is_settled(table):
        _label_column(
            path, table, choose_keys(path, table, lambda _: None, lambda _: False)
        )  # raises for a tie
        return set()
    if table and table.titled_keys() and len(labels := table.titled_labels()) > 1:
        raise tie_error(path, table, "label", labels)
    rows = table.rows if table else chain(*(first_rows(first, each, _SAMPLE_ROWS) for each in SEPARATORS))
    return {name_group(cell) for row in rows if table or len(row.cells) > 1 for cell in row.cells}


def read_labels(
    path: str, root: Root, keys: Sequence[str], key_column: str | None = None, label_column: str | None = None
) -> Iterator[LabelRow]:
    """The data rows of a label file; none if nothing in it tells the columns.

    `root` is the folder at which keys start. `keys` must hold all those in the groups of `probe_groups`.
    """
    lines, names, resolve = read_lines(path), Names(keys, root, path), name_resolver(root, path)
    first = first_lines(lines)
    find = cache(lambda cell: names.find(resolve(cell)))
    table = _titled_table(path, first, key_column, label_column) or table_by_cells(
        first, _SAMPLE_ROWS, lambda cell: find(cell) is not None, SEPARATORS
    )
    width, separator = table.width, table.separator

    def names_later(column: int) -> bool:
        cells = (row.cell(column) for row in parse_rows(path, read_lines(path), separator))
        return any(names.find(resolve(cell)) is not None for cell in cells)

    columns = choose_keys(path, table, find, names_later)
    check_numbers(path, table, columns, find)
    if (labels := _label_column(path, table, columns)) is None:
        return
    for row in parse_rows(path, chain(first, lines), separator):
        if row.line <= table.header.line:
            continue
        # Columns that agree in the first rows may part further down.
        spellings = [cell for cell in map(row.cell, columns) if cell.strip()]
        if len(spellings) > 1 and len(set(map(name_group, spellings))) > 1:
            raise tie_error(path, table, "key", sorted(columns))
        name, label = spellings[0] if spellings else "", row.cell(labels)
        label = unicodedata.normalize("NFC", label.strip())
        if "".join(row.cells[width:]).strip():
            raise InputError(
                f"{path}, line {row.line}: more than the {width} cells of the other rows; "
                f"put quotes around a name or a label that holds {separator!r}"
            )
        if separator in label and ("\n" in label or "\r" in label):
            raise InputError(f"{path}, line {row.line}: a quote is never closed")
        yield LabelRow(row.line, resolve(name), label)


def match_labels(
    rows: Iterable[LabelRow], keys: Sequence[str], path: str, root: Root
) -> tuple[list[str], list[LabelRow]]:
    """Each key's label, or "", and the rows that name no key. Raises if an item is given two labels."""
    names = Names(keys, root, path)
    labels, lines, unmatched = [""] * len(keys), [0] * len(keys), []
    for row in rows:
        if (place := names.find(row.name)) is None:
            unmatched.append(row._replace(name=spelled(row.name)))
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


def _titled_table(path: str, lines: list[str], key: str | None, label: str | None) -> Table | None:
    """The table, if its titles show the header. Raises if an option names no column."""
    table = table_by_titles(lines, _SAMPLE_ROWS, key, label)
    if table or not (key or label):
        return table
    given = [f"`{title}` (--{kind}-column)" for kind, title in [("key", key), ("label", label)] if title]
    rows = (row for each in SEPARATORS for row in first_rows(lines, each, 5))
    widest = max(rows, key=lambda row: len(row.cells), default=Row(1, []))
    raise InputError(
        f"{path} has no header with {' and '.join(given)}; "
        f"line {widest.line} has {widest.titles(range(len(widest.cells))) or 'nothing'}. "
        "Give a column's title, or '' to drop a choice that the index has stored"
    )


def _label_column(path: str, table: Table, keys: list[int]) -> int | None:
    """The column of labels, given those that name the items. Raises if the choice is in doubt."""
    labels = table.label_columns(keys[0]) if keys else []
    if len(labels) > 1:
        labels = [column for column in labels if column not in keys]
    if len(labels) > 1:
        raise tie_error(path, table, "label", labels)
    if labels and table.only_identifies(labels[0]):
        raise InputError(
            f"{path} has no column of labels: {table.header.titles(labels)} differs in every row. "
            "If it does hold the labels, name it with --label-column"
        )
    return labels[0] if labels else None
