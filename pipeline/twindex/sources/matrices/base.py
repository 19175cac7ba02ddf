"""What all feature files have in common."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from twindex.errors import InputError
from twindex.limits import MAX_DIMENSIONS, MAX_ITEMS
from twindex.numerics import Array
from twindex.sources.matrices.gaps import Gap


class FileArray(Protocol):
    """Where an array's values lie. It holds no open file, so it can be pickled. Rows are along axis 0."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, start: int, stop: int, inner: tuple[slice, ...] = ()) -> tuple[Array, list[Gap]]:
        """`array[start:stop, *inner]`, and the rows of the array that failed, whose values mean nothing."""

    def gaps(self, by_content: bool) -> list[Gap]:
        """The rows that are missing or unwritten, ascending.

        With `by_content`, runs of the fill value count too where the storage keeps no record of writes. That
        suits features, but not ids or labels, for which 0 is an ordinary value.
        """


@dataclass(frozen=True)
class Column:
    """The `ids` or `labels` of an HDF5 file. A fault in them matters only to a run that uses them."""

    name: str  # as in "/data/x.h5::ids"
    array: FileArray | str  # or why it cannot be read
    fill_is_value: bool = False  # unwritten rows hold a value that the writer chose, or an empty string


@dataclass(frozen=True)
class Matrix:
    """A feature file's table, with a row for each item."""

    name: str
    values: FileArray
    stamp: int  # of the file itself
    ids: Column | None = None
    labels: Column | None = None
    linked: tuple[tuple[str, int], ...] = ()  # the name and stamp of every other file that it refers to

    def __post_init__(self) -> None:
        check_table(self.name, self.values.shape, self.values.dtype)

    @property
    def rows(self) -> int:
        return self.values.shape[0]

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type in which rows are handed on: in this machine's byte order, and with bytes for booleans."""
        return np.dtype(np.uint8 if self.values.dtype.kind == "b" else self.values.dtype.name)


def common_width(widths: dict[int, str], holders: str, advice: str = "") -> int:
    """The one width of all `holders`, such as "the sources". `widths` has the name of one for each width."""
    if len(widths) > 1:
        sizes = ", ".join(f"{name} has {width:,}" for width, name in list(widths.items())[:5])
        raise InputError(f"{holders} differ in their dimensions: {sizes}{advice}")
    return next(iter(widths))


def check_table(name: str, shape: tuple[int, ...], stored: np.dtype[Any]) -> None:
    """Refuse an array that cannot be features."""
    if stored.kind not in "biuf" or stored.itemsize > 8:
        raise InputError(f"{name} holds {stored}; features must be integers or floats of up to 64 bits")
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name} has shape {shape}; reshape it to (items, dimensions)")
    if shape[1] > MAX_DIMENSIONS:
        raise InputError(f"{name} has {shape[1]:,} dimensions; the limit is {MAX_DIMENSIONS:,}")
    if shape[0] > MAX_ITEMS:
        raise InputError(f"{name} has {shape[0]:,} rows; the limit is {MAX_ITEMS:,} items")
