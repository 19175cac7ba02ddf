"""An HDF5 file's `ids` and `labels`, as text."""

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.matrices.base import Column, FileArray
from twindex.sources.matrices.gaps import UNWRITTEN, Gap, between

_STEP_ROWS = 1 << 20


def has_several_labels(labels: Column) -> bool:
    return not isinstance(labels.array, str) and len(labels.array.shape) == 2 and min(labels.array.shape) > 1


def check_ids(ids: Column, rows: int) -> None:
    """Refuse ids that are partly missing: without its id, a row cannot keep what the index has for it."""
    for gap in _array(ids, rows).gaps(by_content=False):
        raise _lacking_id(ids, gap.start, gap.reason)


def read_ids(ids: Column, rows: int, start: int, stop: int) -> list[str]:
    # One row more is read, to see a pair of fill values across the boundary too.
    first = max(0, start - 1)
    values = _read(ids, rows, first, stop)
    if values.dtype.kind in "iuf":
        zero = values == 0
        for row in np.flatnonzero(zero[:-1] & zero[1:])[:1].tolist():
            raise _lacking_id(ids, first + row, f"is 0 like the next, so it probably {UNWRITTEN}")
    texts = as_texts(values[start - first :])
    if values.dtype.kind in "SO" and "" in texts:
        raise _lacking_id(ids, start + texts.index(""), f"is empty, so it probably {UNWRITTEN}")
    return texts


def label_gaps(labels: Column, rows: int) -> list[Gap]:
    """The rows whose labels are missing, and would read as class 0."""
    array = _array(labels, rows)
    gaps = [] if labels.fill_is_value else array.gaps(by_content=False)
    return [gap._replace(reason=f"has a label that {gap.reason}") for gap in gaps]


def minus_one_is_class(labels: Column, rows: int, gaps: list[Gap]) -> bool:
    """By custom -1 marks an item without a label, except where the classes are -1 and 1."""
    if _array(labels, rows).dtype.kind not in "if":
        return False
    has_one = False
    for start, stop, _ in between((gap[:2] for gap in gaps), rows, ""):
        for first in range(start, stop, _STEP_ROWS):
            values = _read(labels, rows, first, min(first + _STEP_ROWS, stop))
            if not ((np.abs(values) == 1) | np.isnan(values)).all():
                return False
            has_one |= bool((values == 1).any())
    return has_one


def read_labels(labels: Column, rows: int, start: int, stop: int, readable: Array, signed: bool) -> list[str]:
    """The labels of the `readable` rows from `start` up to `stop`. With `signed`, -1 is a class."""
    values = _read(labels, rows, start, stop, readable)[readable]
    if values.dtype.kind not in "biuf":
        return as_texts(values)
    classes, class_of = np.unique(values, return_inverse=True)
    absent = {"nan"} if signed else {"nan", "-1"}
    texts: list[str] = np.array(["" if text in absent else text for text in as_texts(classes)], object)[
        class_of
    ].tolist()
    return texts


def _array(column: Column, rows: int) -> FileArray:
    if isinstance(column.array, str):
        raise InputError(f"cannot read {column.name}: {column.array}")
    if column.array.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{column.name} has shape {column.array.shape}, but there are {rows:,} rows of features; "
            "give one value for each row"
        )
    return column.array


def _read(column: Column, rows: int, start: int, stop: int, needed: Array | None = None) -> Array:
    values, gaps = _array(column, rows).read(start, stop)
    for first, last, reason in gaps:
        if needed is None or needed[max(0, first - start) : max(0, last - start)].any():
            raise InputError(f"row {first:,} of {column.name} {reason}")
    return values.reshape(stop - start)


def _lacking_id(ids: Column, row: int, reason: str) -> InputError:
    return InputError(
        f"row {row:,} of {ids.name} {reason}. Every row needs its id; run again once the file is complete"
    )


def as_texts(values: Array) -> list[str]:
    """Ids or labels, (n,) of any type. A whole float loses its `.0`, and bytes are taken for UTF-8."""
    if values.dtype.kind in "SO":
        return with_nuls_escaped(
            [
                value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)
                for value in values.tolist()
            ]
        )
    if values.dtype.kind == "f":
        return [str(int(number) if number.is_integer() else number) for number in values.tolist()]
    return list(map(str, values.tolist()))


def with_nuls_escaped(texts: list[str]) -> list[str]:
    """HDF5's own strings cannot hold a NUL, so an export could not write one."""
    return [text.replace("\0", r"\x00") for text in texts] if "\0" in "".join(texts) else texts
