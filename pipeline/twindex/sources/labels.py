"""Labels for items: from their folders, or from a CSV file. A label is always text, even `007` or `NA`."""

from collections.abc import Sequence
from typing import NamedTuple

from twindex.errors import InputError
from twindex.sources.names import Names
from twindex.sources.sheets import PATH_TITLES, SEPARATORS, Row, Sheet, head, title

_LABEL_TITLES = (
    {"label", "labels", "labelname"},
    {"class", "classname", "category", "categoryname", "tag", "target", "group", "kind", "type"},
)
_HEADER_ROWS = 30
_SAMPLE_ROWS = 5000


class _Shape(NamedTuple):
    separator: str
    header_line: int  # rows up to this line hold no data
    width: int
    key: int
    label: int


def folder_labels(keys: Sequence[str]) -> list[str]:
    """The name of the folder that each item is in; none for an item at the top."""
    return [key.rpartition("/")[0].rpartition("/")[2] for key in keys]


def match_labels(sheet: Sheet, keys: Sequence[str], root: str) -> tuple[list[str], list[str]]:
    """Each key's label, or "", and the names in the file that match no key."""
    names = Names(keys, root)
    shape = _titled_shape(sheet) or _shape_from_keys(sheet, names, keys[0])
    labels, unmatched = [""] * len(keys), []
    lines: dict[int, int] = {}
    for row in sheet.rows(shape.separator):
        if row.line <= shape.header_line:
            continue
        name, label = row.cell(shape.key), row.cell(shape.label).strip()
        if any(cell.strip() for cell in row.cells[shape.width :]):
            raise InputError(
                f"{sheet.path}, line {row.line}: more than the {shape.width} cells of the other rows; "
                f"put quotes around a name or a label that holds {shape.separator!r}"
            )
        if label.count("\n") + label.count("\r") and shape.separator in label:
            raise InputError(f"{sheet.path}, line {row.line}: a quote is never closed")
        if (place := names.find(name)) is None:
            unmatched.append(name)
        elif labels[place] not in ("", label) and label:
            raise InputError(
                f"{sheet.path}, lines {lines[place]} and {row.line}: {keys[place]} has two labels, "
                f"{labels[place]!r} and {label!r}; keep one"
            )
        elif label:
            labels[place], lines[place] = label, row.line
    if not lines:
        raise _no_match(sheet, keys[0])
    return labels, unmatched


def _titled_shape(sheet: Sheet) -> _Shape | None:
    """From a header that names exactly one column of each kind."""
    for separator in SEPARATORS:
        for row in head(sheet, separator, _HEADER_ROWS):
            keys = [column for column, cell in enumerate(row.cells) if title(cell) in PATH_TITLES]
            if len(keys) == 1 and (label := _label_column(row)) is not None:
                return _Shape(separator, row.line, len(row.cells), keys[0], label)
    return None


def _shape_from_keys(sheet: Sheet, names: Names, example: str) -> _Shape:
    """The column of keys is the one that names the most items."""
    tries = []
    for separator in SEPARATORS:
        rows = head(sheet, separator, _SAMPLE_ROWS)
        width = max((len(row.cells) for row in rows), default=0)
        for column in range(width if width > 1 else 0):
            named = {names.find(row.cell(column)) for row in rows} - {None}
            tries.append((len(named), separator, column, rows))
    count, separator, key, rows = max(tries, key=lambda found: found[0], default=(0, "", 0, []))
    if not count:
        raise _no_match(sheet, example)
    first = next(place for place, row in enumerate(rows) if names.find(row.cell(key)) is not None)
    data = [row for row in rows[first:] if names.find(row.cell(key)) is not None]
    width = max(len(row.cells) for row in data)
    header = next((row for row in rows[:first] if _label_column(row) not in (None, key)), None)
    if header and (label := _label_column(header)) is not None:
        return _Shape(separator, header.line, len(header.cells), key, label)
    others = [
        column for column in range(width) if column != key and any(row.cell(column).strip() for row in data)
    ]
    rivals = sum(found[:2] == (count, separator) for found in tries)
    if len(others) != 1 or rivals > 1:
        raise InputError(
            f"cannot tell which columns of {sheet.path} hold the items and their labels; "
            "give it a header row that names them `path` and `label`"
        )
    # Above the first known item, a row that looks like the data is data, and any other is a title or header.
    form = _form(data[0], key, others[0])
    above = [row for row in rows[:first] if _form(row, key, others[0]) != form]
    return _Shape(separator, above[-1].line if above else 0, width, key, others[0])


def _form(row: Row, key: int, label: int) -> tuple[bool, ...]:
    name = row.cell(key).strip()
    return "." in name, name.isdigit(), title(name) in PATH_TITLES, bool(row.cell(label).strip())


def _label_column(header: Row) -> int | None:
    for titles in _LABEL_TITLES:
        columns = [column for column, cell in enumerate(header.cells) if title(cell) in titles]
        if columns:
            return columns[0] if len(columns) == 1 else None
    return None


def _no_match(sheet: Sheet, example: str) -> InputError:
    return InputError(
        f"no row of {sheet.path} gives a label to an item. It needs two columns, `path` and `label`, "
        f"with paths such as {example}"
    )
