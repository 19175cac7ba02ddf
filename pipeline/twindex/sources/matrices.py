"""A table of numbers in an open npy or HDF5 file, read a run of rows at a time."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from twindex.errors import InputError
from twindex.limits import MAX_DIMENSIONS
from twindex.locations import DEFAULT_DATASET
from twindex.numerics import Array

_COLUMNS = ("ids", "labels")


@dataclass(frozen=True)
class Matrix:
    rows: int
    width: int
    dtype: np.dtype[Any]  # in this machine's byte order
    read: Callable[[int, int], Array]
    column: Callable[[str], list[str] | None]  # "ids" or "labels", where the file has them
    label_table: bool = False  # the file has several labels to a row, which are not read
    borrowed: bool = False  # the values lie in other files, so they can change while this one does not


@contextmanager
def open_npy(file: BinaryIO, name: str, one_row: bool) -> Iterator[Matrix]:
    """`one_row` lets a 1-D array stand for a single row."""
    try:
        version = np.lib.format.read_magic(file)
        header = (
            np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
        )
        shape, fortran, stored = header(file)
    except ValueError as error:
        raise InputError(f"{name} is not an npy file ({error}); write it with numpy.save") from None
    if stored.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save an array of numbers")
    rows, width, dtype = _checked(name, (1, *shape) if one_row and len(shape) == 1 else shape, stored)
    first = file.tell()
    if file.seek(0, io.SEEK_END) < first + rows * width * stored.itemsize:
        raise InputError(f"{name} is cut short: it should hold {rows:,} rows of {width:,} values")

    def values(start: int, count: int) -> Array:
        file.seek(first + start * stored.itemsize)
        return np.frombuffer(file.read(count * stored.itemsize), stored)

    def read(start: int, stop: int) -> Array:
        if fortran:
            return np.stack([values(column * rows + start, stop - start) for column in range(width)], axis=1)
        return values(start * width, (stop - start) * width).reshape(-1, width)

    yield Matrix(rows, width, dtype, read, lambda _: None)


@contextmanager
def open_hdf5(file: BinaryIO | str, name: str, dataset: str | None) -> Iterator[Matrix]:
    import h5py

    try:
        root = h5py.File(file, "r")
    except OSError as error:
        raise InputError(f"cannot open {name} as HDF5: {error}") from None
    with root:
        chosen = _choose(root, name, dataset)
        rows, width, dtype = _checked(f"{name}::{chosen.name[1:]}", chosen.shape or (), chosen.dtype)

        shape = getattr(chosen.parent.get("labels"), "shape", None) or ()
        label_table = len(shape) == 2 and min(shape) > 1

        def column(title: str) -> list[str] | None:
            found = chosen.parent.get(title)
            if not isinstance(found, h5py.Dataset) or (title == "labels" and label_table):
                return None
            if found.shape not in ((rows,), (rows, 1)):
                raise InputError(
                    f"{name}::{found.name[1:]} has shape {found.shape}, but there are {rows:,} rows of "
                    f"features; give one of the {title} for each row"
                )
            return _texts(found[()].reshape(rows), title)

        borrowed = bool(chosen.is_virtual or chosen.external) or chosen.file != root
        yield Matrix(
            rows, width, dtype, lambda start, stop: chosen[start:stop], column, label_table, borrowed
        )


def _choose(root: Any, name: str, dataset: str | None) -> Any:
    import h5py

    shapes: dict[str, tuple[int, ...]] = {}

    def note(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            shapes[path] = node.shape or ()

    root.visititems(note)
    listed = ", ".join(f"{path} {shape}" for path, shape in list(shapes.items())[:20]) or "no dataset"
    dataset = dataset or root.attrs.get(DEFAULT_DATASET)
    if dataset is not None:
        if not isinstance(found := root.get(dataset), h5py.Dataset):
            raise InputError(f"{name} has no dataset {dataset!r}; it holds {listed}")
        return found
    tables = [
        path
        for path, shape in shapes.items()
        if len(shape) == 2 and root[path].dtype.kind in "biuf" and path.rpartition("/")[2] not in _COLUMNS
    ]
    if not tables:
        raise InputError(f"{name} has no 2-D dataset of numbers, a row for each item; it holds {listed}")
    if len(tables) > 1:
        raise InputError(
            f"{name} has several 2-D datasets: {', '.join(tables[:20])}. "
            f"Choose one, as in {name}::{tables[0]}"
        )
    return root[tables[0]]


def _checked(name: str, shape: tuple[int, ...], stored: np.dtype[Any]) -> tuple[int, int, np.dtype[Any]]:
    if stored.kind not in "biuf" or stored.itemsize > 8:
        raise InputError(f"{name} holds {stored}; features must be integers or floats of up to 64 bits")
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name} has shape {shape}; reshape it to (items, dimensions)")
    if shape[1] > MAX_DIMENSIONS:
        raise InputError(f"{name} has {shape[1]:,} dimensions; the limit is {MAX_DIMENSIONS:,}")
    return shape[0], shape[1], np.dtype(np.uint8 if stored.kind == "b" else stored.name)


def _texts(values: Array, title: str) -> list[str]:
    if values.dtype.kind in "SO":
        # HDF5's own strings cannot hold a NUL, so an export could not write one.
        return [
            value.replace(b"\0", rb"\x00").decode(errors="backslashreplace")
            if isinstance(value, bytes)
            else str(value)
            for value in values.tolist()
        ]
    numbers = values.tolist()
    texts = [
        str(int(number) if isinstance(number, float) and number.is_integer() else number)
        for number in numbers
    ]
    if title == "labels":
        # By custom -1 marks an item without a label, except where the classes are -1 and +1.
        absent = {"nan"} if set(texts) == {"-1", "1"} else {"nan", "-1"}
        return ["" if text in absent else text for text in texts]
    return texts
