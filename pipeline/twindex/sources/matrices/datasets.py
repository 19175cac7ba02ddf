"""HDF5 datasets that have storage of their own: inside their file, or in raw files beside it."""

import fcntl
import io
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.matrices.files import FileVersion
from twindex.sources.matrices.gaps import (
    UNWRITTEN,
    BlankRows,
    Gap,
    between,
    differs_from,
    disjoint,
    holes,
    rows_within,
)


@contextmanager
def open_hdf5(version: FileVersion) -> Iterator[tuple[Any, BinaryIO]]:
    """The `h5py.File`, and the plain file under it.

    HDF5 gets a file object, so it takes no lock, and reads S3 as it reads a disk. It must then never follow a
    reference to another file: it would open this same object again, and could do so without end.
    """
    import h5py

    with version.open() as file:
        if _is_locked(file):
            raise InputError(f"{version.name} is open for writing; run again once its writer has closed it")
        try:
            root = h5py.File(file, "r")
        except OSError as error:
            raise InputError(f"cannot open {version.name} as HDF5: {error}") from None
        try:
            with root:
                yield root, file
        except (KeyError, RuntimeError) as error:  # how h5py reports damaged metadata
            raise InputError(f"cannot read {version.name} as HDF5: {error}") from None


def _is_locked(file: BinaryIO) -> bool:
    """Whether a writer holds HDF5's lock. False where there are no locks, as in S3 and on some mounts."""
    if os.environ.get("HDF5_USE_FILE_LOCKING") in ("FALSE", "0"):
        return False
    with suppress(OSError):
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(file, fcntl.LOCK_UN)
    return False


def load_filters(dataset: Any, name: str) -> None:
    """Make sure that HDF5 can decompress the dataset. The plug-ins are loaded only if it needs one."""
    from h5py import h5z

    properties = dataset.id.get_create_plist()
    for number in range(properties.get_nfilters()):
        code = properties.get_filter(number)[0]
        if not h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401 (importing it registers its filters)
        if not h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with HDF5 filter {code}, which is not installed; "
                "set HDF5_PLUGIN_PATH to a folder that holds it, or write the dataset with gzip"
            )


@dataclass(frozen=True)
class InternalDataset:
    """A contiguous, compact or chunked dataset, whose values lie in its own file."""

    file: FileVersion
    path: str  # inside the file, by hard links alone
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, start: int, stop: int, inner: tuple[slice, ...] = ()) -> tuple[Array, list[Gap]]:
        with self._open() as (dataset, _):
            if (values := _decoded(dataset, start, stop, inner)) is not None:
                return values, _left_at_fill_value(dataset, values, start)
            values = np.zeros((stop - start, *dataset[(slice(0, 0), *inner)].shape[1:]), self.dtype)
            gaps, step = [], dataset.chunks[0]
            for first in range(start - start % step, stop, step):
                low, high = max(first, start), min(first + step, stop)
                if (some := _decoded(dataset, low, high, inner)) is None:
                    gaps.append(Gap(low, high, f"lies in a damaged chunk of {self.file.name}"))
                else:
                    values[low - start : high - start] = some
            return values, gaps

    def gaps(self, by_content: bool) -> list[Gap]:
        if not math.prod(self.shape):
            return []
        with self._open() as (dataset, file):
            gaps = self._unwritten(dataset, file, by_content)
            reason = _fill_value_reason(dataset)
        return disjoint(gap._replace(reason=reason) for gap in gaps) if reason else gaps

    def _unwritten(self, dataset: Any, file: BinaryIO, by_content: bool) -> list[Gap]:
        from h5py import h5d

        rows, row_bytes = self.shape[0], math.prod(self.shape[1:]) * self.dtype.itemsize
        if dataset.chunks:
            gaps = _absent_chunks(dataset)
        elif not dataset.id.get_storage_size():
            return [Gap(0, rows, UNWRITTEN)]
        else:
            gaps = []
        if not by_content:
            return gaps
        properties, fill = dataset.id.get_create_plist(), _fill_value(dataset)
        blank = BlankRows(lambda start, stop: _decoded(dataset, start, stop), rows, row_bytes, fill)
        if dataset.chunks and properties.get_alloc_time() != h5d.ALLOC_TIME_EARLY:
            # A chunk exists only once something was written to it, so one that is all zeros is real.
            step = dataset.chunks[0]
            gaps = blank.widened(gaps, reach=step - 1)
            if gaps and gaps[-1].stop == rows:
                return gaps
            return disjoint(gaps + blank.beyond_chance(blank.at_end(written=(rows - 1) // step * step)))
        if not fill.any() and (offset := dataset.id.get_offset()) is not None:
            gaps = rows_within(holes(file, offset, rows * row_bytes), row_bytes, UNWRITTEN)
        return blank.suspected(gaps)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, BinaryIO]]:
        with open_hdf5(self.file) as (root, file):
            dataset = root[self.path]
            load_filters(dataset, self.file.name)
            yield dataset, file


def _decoded(dataset: Any, start: int, stop: int, inner: tuple[slice, ...] = ()) -> Array | None:
    """None if a chunk fails to decompress or fails its checksum. Errors of the disk or of S3 are raised."""
    try:
        values: Array = dataset[(slice(start, stop), *inner)]
    except OSError as error:
        if error.errno or not dataset.chunks:
            raise
        return None
    return values


def _fill_value(dataset: Any) -> Array:
    """The 0-D value that the dataset's unwritten elements read as."""
    from h5py import h5d

    never_filled = dataset.id.get_create_plist().get_fill_time() == h5d.FILL_TIME_NEVER
    return np.array(0 if never_filled else dataset.fillvalue, dataset.dtype)


def _fill_value_reason(dataset: Any) -> str | None:
    """How to report a table's unwritten rows if they read as NaN or the like. Allowing zeros excuses none."""
    if dataset.ndim != 2 or dataset.shape[1] == 1:  # ids and labels have one column
        return None
    if not (fill := _fill_value(dataset)):
        return None
    return (
        f"looks unwritten: it is left at the dataset's fill value, {fill} "
        "(if such rows are meant, write the dataset with another fill value)"
    )


def _left_at_fill_value(dataset: Any, values: Array, start: int) -> list[Gap]:
    """The rows, of those from `start` on, that hold only a fill value of the writer's choice, such as NaN."""
    if values.shape[1:] != dataset.shape[1:]:  # a few of a row's columns may hold that value by chance
        return []
    if not (reason := _fill_value_reason(dataset)):
        return []
    rows = start + np.flatnonzero(~differs_from(values, _fill_value(dataset)).any(axis=1))
    return disjoint(Gap(row, row + 1, reason) for row in rows.tolist())


def _absent_chunks(dataset: Any) -> list[Gap]:
    """The rows that lack one of their chunks. The cost grows with the chunks that exist."""
    rows, step = dataset.shape[0], dataset.chunks[0]
    down, *across = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    per_band = math.prod(across)
    if (stored := dataset.id.get_num_chunks()) == down * per_band:
        return []
    first_rows: list[int] = []
    if stored:
        dataset.id.chunk_iter(lambda chunk: first_rows.append(chunk.chunk_offset[0]))
    whole = [(first, first + step) for first, count in Counter(first_rows).items() if count == per_band]
    return between(whole, rows, UNWRITTEN)


class RawExtent(NamedTuple):
    """`size` bytes of a dataset, from its byte `start` on, lie at `offset` in a raw file."""

    file: FileVersion | str  # or why it cannot be read
    offset: int
    start: int
    size: int


@dataclass(frozen=True)
class ExternalDataset:
    """A dataset in external storage. HDF5 itself would read zeros past the end of a raw file."""

    extents: tuple[RawExtent, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def read(self, start: int, stop: int, inner: tuple[slice, ...] = ()) -> tuple[Array, list[Gap]]:
        first, last = start * self._row_bytes, stop * self._row_bytes
        data, gaps = bytearray(last - first), []
        for extent in self.extents:
            low, high = max(first, extent.start), min(last, extent.start + extent.size)
            if low >= high:
                continue
            found = b""
            if isinstance(extent.file, FileVersion):
                with extent.file.open() as file:
                    file.seek(extent.offset + low - extent.start)
                    found = file.read(high - low)
            data[low - first : low - first + len(found)] = found
            gaps += self._lacking(extent, low + len(found), high)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])[:, *inner], gaps

    def gaps(self, by_content: bool) -> list[Gap]:
        gaps: list[Gap] = []
        sparse: list[Gap] = []
        for extent in self.extents:
            present = 0
            if isinstance(extent.file, FileVersion):
                with extent.file.open() as file:
                    present = min(max(0, file.seek(0, io.SEEK_END) - extent.offset), extent.size)
                    runs = np.array(holes(file, extent.offset, present), np.int64) + extent.start
                sparse += rows_within(runs.tolist(), self._row_bytes, UNWRITTEN)
            gaps += self._lacking(extent, extent.start + present, extent.start + extent.size)
        if by_content and sparse:
            blank = BlankRows(self._whole_rows, self.shape[0], self._row_bytes, np.zeros((), self.dtype))
            gaps += blank.beyond_chance(blank.widened(sparse))
        return disjoint(gaps)

    def _whole_rows(self, start: int, stop: int) -> Array | None:
        values, gaps = self.read(start, stop)
        return None if gaps else values

    def _lacking(self, extent: RawExtent, low: int, high: int) -> list[Gap]:
        """The rows that any of the dataset's bytes from `low` up to `high` belong to."""
        if low >= high:
            return []
        file = extent.file
        reason = f"cannot be read: {file}" if isinstance(file, str) else f"lies past the end of {file.name}"
        return [Gap(low // self._row_bytes, -(-high // self._row_bytes), reason)]
