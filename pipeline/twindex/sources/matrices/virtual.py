"""HDF5's virtual datasets, which map parts of other datasets into one.

HDF5 gives the fill value, without an error, for a source that it cannot open. So the mappings are applied
here, where each row that lacks a value is known.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.matrices.base import FileArray
from twindex.sources.matrices.gaps import Gap, between, disjoint

Indices = range | Array
"""Ascending indices along one axis."""

Selection = tuple[Indices, ...]
"""The elements at every combination of these indices, in row-major order."""


@dataclass(frozen=True)
class Mapping:
    """The n-th element of `taken`, in the source, is the n-th element of `target`, in the virtual dataset."""

    target: Selection
    source: FileArray | str  # or why it cannot be read
    taken: Selection = ()  # lies inside the source, so a short source gives fewer elements than are wanted
    source_name: str = ""

    @property
    def _row_size(self) -> int:
        return size_of(self.target[1:])

    @property
    def _available(self) -> int:
        """How many of the target's rows the source is long enough for."""
        return 0 if isinstance(self.source, str) else size_of(self.taken) // self._row_size

    def read_into(self, values: Array, start: int) -> list[Gap]:
        """Fill this mapping's share of `values`, which are the virtual dataset's rows from `start` on."""
        rows, size = self.target[0], self._row_size
        low, high = bisect_left(rows, start), bisect_left(rows, start + len(values))
        gaps = self._lacking(low, high)
        if low >= (high := min(high, self._available)):
            return gaps
        assert not isinstance(self.source, str)

        # Narrow the selection along its first axis with a choice, to the slabs that hold those rows.
        axis = next((axis for axis, indices in enumerate(self.taken) if len(indices) > 1), 0)
        slab = size_of(self.taken[axis + 1 :])
        first, last = low * size // slab, -(-high * size // slab)
        wanted = (*self.taken[:axis], self.taken[axis][first:last], *self.taken[axis + 1 :])
        outer, *inner = (slice(int(indices[0]), int(indices[-1]) + 1) for indices in wanted)
        box, failed = self.source.read(outer.start, outer.stop, tuple(inner))
        found = box[_index(wanted, [outer.start, *(part.start for part in inner)])].reshape(-1)
        found = found[low * size - first * slab : high * size - first * slab]

        if values.dtype.kind in "iu" and not np.can_cast(found.dtype, values.dtype):
            found = found.clip(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)  # as HDF5 converts
        target = (rows[low:high], *self.target[1:])
        values[_index(target, [start] + [0] * (len(target) - 1))] = found.reshape([*map(len, target)])
        return gaps + self._translated(failed)

    def gaps(self, source_gaps: list[Gap]) -> list[Gap]:
        """The virtual dataset's rows that this mapping fails to fill."""
        return self._lacking(0, len(self.target[0])) + self._translated(source_gaps)

    def _lacking(self, low: int, high: int) -> list[Gap]:
        """Those of the target's rows, by their position in it, that the source has no elements for."""
        source = self.source
        reason = f"cannot be read: {source}" if isinstance(source, str) else None
        rows = self.target[0][max(low, self._available) : high]
        return [Gap(*run, reason or f"lies past the end of {self.source_name}") for run in _runs(rows)]

    def _translated(self, source_gaps: list[Gap]) -> list[Gap]:
        gaps, slab = [], size_of(self.taken[1:])
        for start, stop, reason in source_gaps:
            low, high = (bisect_left(self.taken[0], row) * slab for row in (start, stop))
            if low < high:
                rows = self.target[0][low // self._row_size : -(-high // self._row_size)]
                gaps += [Gap(*run, reason) for run in _runs(rows)]
        return gaps


class VirtualDataset:
    def __init__(self, mappings: list[Mapping], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._mappings = [mapping for mapping in mappings if size_of(mapping.target)]
        bounds = [(mapping.target[0][0], mapping.target[0][-1]) for mapping in self._mappings]
        self._first_rows, self._last_rows = np.array(bounds, np.int64).reshape(-1, 2).T

    def read(self, start: int, stop: int, inner: tuple[slice, ...] = ()) -> tuple[Array, list[Gap]]:
        values, gaps = np.zeros((stop - start, *self.shape[1:]), self.dtype), []
        for number in np.flatnonzero((self._first_rows < stop) & (self._last_rows >= start)).tolist():
            gaps += self._mappings[number].read_into(values, start)
        return values[:, *inner], gaps

    def gaps(self, by_content: bool) -> list[Gap]:
        gaps, of_source = self._unmapped(), {}
        for mapping in self._mappings:
            source = mapping.source
            if id(source) not in of_source:  # many mappings may share one
                of_source[id(source)] = [] if isinstance(source, str) else source.gaps(by_content)
            gaps += mapping.gaps(of_source[id(source)])
        return disjoint(gaps)

    def _unmapped(self) -> list[Gap]:
        """The rows in which some element belongs to no mapping."""
        runs_by_columns: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        for mapping in self._mappings:
            columns = np.zeros((1, *self.shape[1:]), bool)
            columns[_index((range(1), *mapping.target[1:]), [0] * len(self.shape))] = True
            runs_by_columns[columns.tobytes()] += _runs(mapping.target[0])
        reason = "is not mapped to any source by its virtual dataset"
        if not runs_by_columns:
            return between([], self.shape[0], reason)
        groups = list(runs_by_columns.values())
        covers = np.array([np.frombuffer(columns, bool) for columns in runs_by_columns])
        gaps = []
        for covering in {tuple(column) for column in covers.T.tolist()}:
            runs = [run for group, used in zip(groups, covering, strict=True) if used for run in group]
            gaps += between(runs, self.shape[0], reason)
        return gaps


def map_source(
    target: Selection, source: FileArray | str, source_name: str, space: Any, dtype: np.dtype[Any], name: str
) -> Mapping:
    """Map what the HDF5 dataspace selects in a source to `target`, in the virtual dataset of that name.

    The source may have been rewritten since the mapping was made. If it has only lost rows, the rest is used.
    """
    if isinstance(source, str):
        return Mapping(target, source)
    taken = selection_of(space, source.shape, name)
    if not (
        (source.dtype.kind in "biuf") == (dtype.kind in "biuf")
        and len(taken) == len(source.shape) > 0
        and (size_of(taken) == size_of(target) or size_of(taken[1:]) == size_of(target[1:]))
        and all(len(axis) and axis[-1] < size for axis, size in zip(taken[1:], source.shape[1:], strict=True))
    ):
        return Mapping(target, f"{source_name} is {source.dtype} {source.shape}, which does not fit {name}")
    inside = taken[0][: bisect_left(taken[0], source.shape[0])]
    return Mapping(target, source, (inside, *taken[1:]), source_name)


def size_of(selection: Selection) -> int:
    return math.prod(map(len, selection))


def is_unlimited(space: Any) -> bool:
    """Whether an HDF5 dataspace's selection grows with the data."""
    from h5py import h5s

    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *blocks)


def selection_of(space: Any, shape: tuple[int, ...], name: str, rows: int | None = None) -> Selection:
    """What an HDF5 dataspace selects in an array of that shape. It may reach past the array's end.

    An unlimited selection is cut to `rows` indices along axis 0, or else at the array's end.
    """
    from h5py import h5s

    kind = space.get_select_type()
    if kind == h5s.SEL_ALL:
        return tuple(map(range, shape))
    if kind == h5s.SEL_NONE:
        return (range(0),) * len(shape)
    unsupported = InputError(
        f"{name} is a virtual dataset that grows sideways or maps scattered elements, which is not "
        "supported; copy it to a plain one with `h5repack -l CONTI`"
    )
    if not space.is_regular_hyperslab():
        blocks = np.array(space.get_select_hyper_blocklist(), np.int64)  # (blocks, first and last, axes)
        selection = tuple(
            np.unique(np.concatenate([np.arange(first, last + 1) for first, last in np.unique(ends, axis=0)]))
            for ends in blocks.transpose(2, 0, 1)
        )
        if size_of(selection) != space.get_select_npoints():
            raise unsupported
        return selection
    axes: list[Indices] = []
    for start, stride, count, block in zip(*space.get_regular_hyperslab(), strict=True):
        if h5s.UNLIMITED not in (count, block):
            axes.append(_hyperslab(start, stride, count, block))
            continue
        if axes:
            raise unsupported
        if block == h5s.UNLIMITED:
            stride = block = 1
        if rows is None:
            indices = _hyperslab(start, stride, -(-(shape[0] - start) // stride), block)
            axes.append(indices[: bisect_left(indices, shape[0])])
        else:
            axes.append(_hyperslab(start, stride, -(-rows // block), block)[:rows])
    return tuple(axes)


def _hyperslab(start: int, stride: int, count: int, block: int) -> Indices:
    if count == 1 or stride == block:
        return range(start, start + count * block)
    if block == 1:
        return range(start, start + count * stride, stride)
    indices: Array = (start + stride * np.arange(count)[:, None] + np.arange(block)).reshape(-1)
    return indices


def _index(selection: Selection, origin: list[int]) -> tuple[Any, ...]:
    """The NumPy index of a selection, in an array whose first element is the one at `origin`."""
    pairs = list(zip(selection, origin, strict=True))
    slices = [
        slice(axis[0] - at, axis[-1] + 1 - at, axis.step) for axis, at in pairs if isinstance(axis, range)
    ]
    return (
        tuple(slices) if len(slices) == len(pairs) else np.ix_(*(np.array(axis) - at for axis, at in pairs))
    )


def _runs(indices: Indices) -> list[tuple[int, int]]:
    """Indices as (start, stop) runs of consecutive ones."""
    if not len(indices):
        return []
    if indices[-1] - indices[0] == len(indices) - 1:
        return [(int(indices[0]), int(indices[-1]) + 1)]
    values = np.array(indices)
    starts = np.flatnonzero(np.diff(values, prepend=-2) > 1)
    stops = np.append(values[starts[1:] - 1], values[-1]) + 1
    return list(zip(values[starts].tolist(), stops.tolist(), strict=True))
