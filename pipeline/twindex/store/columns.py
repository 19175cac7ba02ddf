"""A version's segments as one table. Rows are numbered through them all, with gaps between segments."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from twindex.numerics import Array
from twindex.store.files import Files
from twindex.store.manifest import RawSegment
from twindex.store.reading import BlankReader, Reader

_ALIGNMENT = 1 << 14  # no chunk has more rows, so none straddles two segments
_FEW_ROWS = 256


def first_rows(counts: Sequence[int]) -> Array:
    """(parts + 1,) the number of each part's first row, and then the end of all."""
    return np.concatenate([[0], np.cumsum(-(-np.array(counts, np.int64) // _ALIGNMENT) * _ALIGNMENT)])


def tombstones(files: Files, segment: RawSegment) -> Array:
    """The ascending rows of a segment that hold no item."""
    if segment.deleted is None:
        return np.empty(0, np.int64)
    return Reader(files, segment.deleted.arrays["rows"]).read()


def live_rows(files: Files, segment: RawSegment, span: slice = slice(None)) -> Array:
    """The ascending rows of a segment, or of a span of it, that hold an item."""
    start, stop, _ = span.indices(segment.rows)
    deleted = tombstones(files, segment)
    low, high = np.searchsorted(deleted, [start, stop])
    return np.delete(np.arange(start, stop), deleted[low:high] - start)


def reader_of(files: Files, segment: RawSegment, name: str) -> Reader:
    """A reader of one of a segment's arrays, which may be the metadata's `records`."""
    if name != "records":
        return Reader(files, segment.array(name))
    if segment.metadata is None:
        return BlankReader(files, segment.array("keys"))
    return Reader(files, segment.metadata.arrays[name])


class Columns:
    """Reads the arrays of several segments as if they were one. `firsts` is each segment's first row."""

    def __init__(self, files: Files, segments: Sequence[RawSegment]) -> None:
        self._files, self._segments = files, segments
        bounds = first_rows([segment.rows for segment in segments])
        self.firsts, self.end = bounds[:-1], int(bounds[-1])

    @cached_property
    def alive(self) -> Array:
        """A bool for every row number: whether it is an item."""
        alive = np.zeros(self.end, bool)
        for first, segment in zip(self.firsts.tolist(), self._segments, strict=True):
            alive[first : first + segment.rows] = True
            alive[first + tombstones(self._files, segment)] = False
        return alive

    @cached_property
    def rows(self) -> Array:
        """The items' rows, ascending."""
        return np.flatnonzero(self.alive)

    def readers(self, name: str) -> list[Reader]:
        """A reader of that array in each segment."""
        return [reader_of(self._files, segment, name) for segment in self._segments]

    def read(self, name: str) -> Array:
        """That array's value for every item, in the order of `rows`."""
        parts = zip(self.firsts.tolist(), self.readers(name), strict=True)
        return np.concatenate(
            [reader.read()[self.alive[at : at + reader.array.rows]] for at, reader in parts]
        )

    def take(self, readers: Sequence[Reader], rows: Array) -> Array:
        return take_rows(readers, self.firsts, rows)


def take_rows(readers: Sequence[Reader], firsts: Array, rows: Array) -> Array:
    """Rows of arrays that lie end to end from `firsts`, in the given order."""
    if len(readers) == 1:
        return readers[0].take(rows - firsts[0])
    dtype = np.result_type(*(reader.dtype for reader in readers))
    values = np.empty((len(rows), *readers[0].array.shape[1:]), dtype)
    parts = np.searchsorted(firsts, rows, side="right") - 1
    for part in np.unique(parts).tolist():
        own = parts == part
        values[own] = readers[part].take(rows[own] - firsts[part])
    return values


class TextCache:
    """Texts by row. Each chunk is read when one of its rows is first asked for, and then kept."""

    def __init__(self, columns: Columns, name: str) -> None:
        self._columns, self._readers = columns, columns.readers(name)
        self._step = max(reader.array.chunk_rows for reader in self._readers)
        self._texts = np.empty(columns.end, object)
        self._loaded = np.zeros(columns.end // self._step, bool)

    def one(self, row: int) -> str:
        text: str | None = self._texts[row]
        return self[np.array([row])][0] if text is None else text

    def __getitem__(self, rows: Array) -> Array:
        texts: Array
        # For the results of one query, this test is several times quicker than the one below.
        if rows.size <= _FEW_ROWS and None not in (texts := self._texts.take(rows)).ravel().tolist():
            return texts
        pages = rows // self._step
        missing = np.unique(pages[~self._loaded[pages]])
        if len(missing):
            wanted = (missing[:, None] * self._step + np.arange(self._step)).ravel()
            wanted = wanted[self._columns.alive[wanted]]
            self._texts[wanted] = self._columns.take(self._readers, wanted)
            self._loaded[missing] = True
        texts = self._texts[rows]
        return texts
