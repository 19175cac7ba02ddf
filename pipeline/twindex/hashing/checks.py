"""Checks on what callers pass to a hasher."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from twindex.errors import InputError
from twindex.limits import MAX_DIMENSIONS
from twindex.numerics import Array

_BATCH_VALUES = 1 << 22
FEWEST_LABELLED = 12


def as_vectors(vectors: ArrayLike) -> Array:
    """An (n, d) array of real numbers, not copied."""
    try:
        rows = np.asarray(vectors)
    except ValueError:
        raise InputError("vectors must all have the same number of dimensions") from None
    if rows.ndim != 2:
        raise InputError(f"vectors must be an (items, dimensions) array, not one of shape {rows.shape}")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"vectors must hold real numbers, not {rows.dtype}")
    if not 1 <= rows.shape[1] <= MAX_DIMENSIONS:
        raise InputError(f"vectors must have 1 to {MAX_DIMENSIONS:,} dimensions, not {rows.shape[1]:,}")
    return rows


def check_finite(rows: Array) -> None:
    """Name the first row that holds NaN or infinity."""
    if rows.dtype.kind != "f":
        return
    step = _BATCH_VALUES // rows.shape[1]
    for start in range(0, len(rows), step):
        finite = np.isfinite(rows[start : start + step])
        if not finite.all():
            row = start + int(finite.all(axis=1).argmin())
            raise InputError(f"row {row} of the vectors holds NaN or infinity; leave such rows out")


def as_classes(labels: ArrayLike, count: int) -> Array | None:
    """(count,) class numbers in order of first appearance, -1 where unlabelled.

    None if the labels teach nothing: too few of them, one class only, or no class with two items.
    """
    values = np.asarray(labels, dtype=object)
    if values.shape != (count,):
        raise InputError(f"labels must be one for each of the {count} vectors, not of shape {values.shape}")
    numbers: dict[object, int] = {}
    classes = np.array(
        [numbers.setdefault(label, len(numbers)) if _is_label(label) else -1 for label in values]
    )
    labelled = np.count_nonzero(classes >= 0)
    return classes if labelled >= FEWEST_LABELLED and 1 < len(numbers) < labelled else None


def _is_label(label: object) -> bool:
    if isinstance(label, str | bytes):
        return len(label) > 0
    if isinstance(label, Real | np.bool_):
        return float(label) >= 0
    if label is None:
        return False
    raise InputError(f"labels must be whole numbers or strings, not {type(label).__name__}")
