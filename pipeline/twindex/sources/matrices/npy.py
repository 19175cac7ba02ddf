"""NumPy's npy files."""

import io
import math
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.numerics import Array
from twindex.sources.matrices.base import Matrix
from twindex.sources.matrices.files import FileVersion
from twindex.sources.matrices.gaps import UNWRITTEN, BlankRows, Gap, holes, rows_within
from twindex.wording import counted


@dataclass(frozen=True)
class NpyArray:
    file: FileVersion
    offset: int  # bytes before the first value
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool

    def read(self, start: int, stop: int, inner: tuple[slice, ...] = ()) -> tuple[Array, list[Gap]]:
        with self.file.open() as file:
            return self._rows(file, start, stop)[:, *inner], []

    def gaps(self, by_content: bool) -> list[Gap]:
        """`numpy.save` writes every row, zeros too. `open_memmap` leaves holes where nothing was assigned."""
        if is_s3(self.file.root):
            return []
        rows, width = self.shape
        step = self.dtype.itemsize * (1 if self.fortran else width)
        with self.file.open() as file:
            gaps = rows_within(holes(file, self.offset, rows * step), step, UNWRITTEN)
            if self.fortran:  # the holes are those of the first column, so they only show where to look
                gaps = [gap._replace(stop=gap.start) for gap in gaps]
            blank = BlankRows(
                lambda start, stop: self._rows(file, start, stop),
                rows,
                width * self.dtype.itemsize,
                np.zeros((), self.dtype),
            )
            return blank.beyond_chance(blank.widened(gaps))

    def _rows(self, file: BinaryIO, start: int, stop: int) -> Array:
        def values(first: int, count: int) -> Array:
            file.seek(self.offset + first * self.dtype.itemsize)
            return np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype)

        rows, width = self.shape
        if self.fortran:
            return np.stack([values(column * rows + start, stop - start) for column in range(width)], axis=1)
        return values(start * width, (stop - start) * width).reshape(-1, width)


def inspect_npy(version: FileVersion, one_row: bool) -> Matrix:
    """`one_row` lets a 1-D array stand for a single row."""
    array = npy_array(version, "save an array of numbers")
    if one_row and len(array.shape) == 1:
        array = replace(array, shape=(1, *array.shape))
    return Matrix(version.name, array, version.stamp)


def npy_array(version: FileVersion, if_pickled: str) -> NpyArray:
    """A file's array, of any shape. `if_pickled` is the advice to give for one of Python objects."""
    name, formats = version.name, np.lib.format
    with version.open() as file:
        try:
            major, _ = formats.read_magic(file)
            read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        except ValueError as error:
            raise InputError(f"{name} is not an npy file ({error}); write it with numpy.save") from None
        offset, size = file.tell(), file.seek(0, io.SEEK_END)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; {if_pickled}")
    if size < offset + math.prod(shape) * dtype.itemsize:
        rows, width = math.prod(shape[:1]), math.prod(shape[1:])
        raise InputError(f"{name} is cut short: it should hold {rows:,} rows of {counted(width, 'value')}")
    return NpyArray(version, offset, shape, dtype, fortran)
