"""Checking a label file's column of keys against the items that its cells name.

`Table.key_columns` proposes columns. These rules settle ties that make no difference, and catch a choice that
would label nothing or the wrong items. docs/labels.md states them for users.
"""

import re
from collections.abc import Callable

from twindex.errors import InputError
from twindex.sources.columns import SCIENTIFIC, Table
from twindex.sources.sheets import Row

FindItem = Callable[[str], int | None]
"""The position of the item that a cell names."""

_NUMBER = re.compile(r"\s*\d+(\.0)?\s*")
_PATH_WITH_FOLDER = re.compile(r"(?!\s*https?://).*[/\\]", re.IGNORECASE)


def is_settled(table: Table) -> bool:
    """Whether the header gives the column of keys, whatever the items are."""
    titled = table.titled_keys()
    return bool(table.key_option) or (
        len(titled) == 1 and (len(table.filled()) <= 2 or set(table.possible_keys()) <= set(titled))
    )


def choose_keys(path: str, table: Table, find: FindItem, names_later: Callable[[int], bool]) -> list[int]:
    """The column of keys, followed by any that name the same items; empty if nothing tells it.

    `names_later` says whether a column names an item anywhere in the file. Raises if the choice is in doubt.
    """
    columns = table.key_columns(lambda cell: find(cell) is not None)
    if table.titled_keys() and not is_settled(table):
        columns = _titled_or_stand_in(path, table, find, names_later)
    if len(columns) < 2:
        return columns
    items = {column: _items(table, column, find) for column in columns}
    best = max(columns, key=lambda column: (len(items[column]), table.has_key_title(column)))
    if table.has_key_title(best):  # pandas' row numbers name items only by chance
        columns = [column for column in columns if column != table.index_column]
    if table.key_option or not all(
        items[each] and items[each].items() <= items[best].items() for each in columns
    ):
        raise tie_error(path, table, "key", columns)
    return [best, *(column for column in columns if column != best)]


def check_numbers(path: str, table: Table, keys: list[int], find: FindItem) -> None:
    """Raise if a two-column file has keys in scientific notation, or numeric labels that pass for keys."""
    filled = table.filled()
    if len(filled) != 2:
        return
    silent = [column for column in table.possible_keys() if not _items(table, column, find)]
    by_chance = False
    if keys and keys[0] not in silent:
        named = [row for row in table.rows if find(row.cell(keys[0])) is not None]
        pairs = {(row.cell(filled[0]), row.cell(filled[1])) for row in named if all(map(row.cell, filled))}
        repeats = len(pairs) > len({pair[filled.index(keys[0])] for pair in pairs})
        titled = table.titled_keys() or table.has_key_title(keys[0])
        by_chance = repeats and not titled and _names_by_number(table, keys[0], find)
        if not by_chance:
            return
    elif keys:
        silent = keys
    for column in silent:
        if row := next((row for row in table.rows if SCIENTIFIC.fullmatch(row.cell(column))), None):
            raise InputError(
                f"{path}, line {row.line}: {row.cell(column)!r} names no item, as a number in scientific "
                "notation may have lost digits; write whole numbers in full"
            )
    if by_chance and silent:
        raise InputError(
            f"cannot tell which column of {path} holds the keys: {_names_nothing(table, silent)}, and "
            f"{table.header.titles(keys)} has numbers that repeat with different labels. "
            "Correct the names, or add a header with `path` and `label`"
        )


def tie_error(path: str, table: Table, kind: str, columns: list[int]) -> InputError:
    """`kind` is "key" or "label"."""
    add_header = "add a header with `path` and `label`"
    return InputError(
        f"cannot tell which column of {path} holds the {kind}s: {table.header.titles(columns)}; "
        + (f"choose one with --{kind}-column" if table.header.cells else add_header)
    )


def _titled_or_stand_in(
    path: str, table: Table, find: FindItem, names_later: Callable[[int], bool]
) -> list[int]:
    """The columns titled as keys, unless some name no item and another column can safely take their place."""
    titled = table.titled_keys()
    silent = [column for column in titled if not _items(table, column, find)]
    naming = [column for column in titled if column not in silent]
    if silent and not naming:
        naming = [column for column in table.possible_keys() if _items(table, column, find)]
    if not silent or not naming or any(map(names_later, silent)):
        return titled
    # `train/0.jpg` says that the row is not about `val/0.jpg`, whatever the cell beside it fits.
    elsewhere = any(_PATH_WITH_FOLDER.match(cell) for column in silent for cell in table.values(column))
    safe = [each for each in naming if table.has_key_title(each) and not _names_by_number(table, each, find)]
    if elsewhere or not safe:
        raise InputError(
            f"cannot tell which column of {path} holds the keys: {_names_nothing(table, silent)}, and "
            f"{table.header.titles(naming)} may name some by chance; choose one with --key-column"
        )
    return [column for column in naming if not _names_by_number(table, column, find)]


def _items(table: Table, column: int, find: FindItem) -> dict[int, int]:
    """Map each line on which the column names an item to that item's position."""
    return {row.line: place for row in table.rows if (place := find(row.cell(column))) is not None}


def _names_by_number(table: Table, column: int, find: FindItem) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in table.values(column) if find(cell) is not None)


def _names_nothing(table: Table, columns: list[int]) -> str:
    row = next((row for row in table.rows if row.cell(columns[0]).strip()), Row(0, []))
    example = f" (line {row.line} has {row.cell(columns[0])!r})" if row.cells else ""
    return f"no item is named by {table.header.titles(columns)}{example}"
