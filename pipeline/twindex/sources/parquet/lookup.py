"""Finding the rows of a Parquet source by their keys, without reading its ids for each look-up."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array
from twindex.sources.parquet.listing import row_ranges
from twindex.sources.parquet.table import ParquetTable
from twindex.sources.rows import ROW_BITS, numbered_keys

_KEPT_SOURCES = 64


class _HashedRange(NamedTuple):
    """The keys of n consecutive rows, in 12 bytes each. Two keys with one 64-bit hash count as equal."""

    first_place: int
    hashes: Array  # (n,) int64, ascending
    offsets: Array  # (n,) uint32: each hash's row, counted from the first


def find_places(table: ParquetTable, keys: Iterable[str]) -> dict[str, int]:
    """The place of the first row with each key that the table has, in the order of the rows."""
    wanted = list(set(keys))
    hashes, places = _hashes(wanted), dict[str, int]()
    for rows in _kept_for(table.path).ranges_of(table):
        at = np.searchsorted(rows.hashes, hashes).clip(max=len(rows.hashes) - 1)
        for number in np.flatnonzero(rows.hashes[at] == hashes).tolist():
            places.setdefault(wanted[number], rows.first_place + int(rows.offsets[at[number]]))
    return dict(sorted(places.items(), key=lambda each: each[1]))


class _KeptRanges:
    """Those of one source, as it was last seen. Threads may share it, and only one reads the ids."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: object = None
        self._ranges: list[_HashedRange] = []

    def ranges_of(self, table: ParquetTable) -> list[_HashedRange]:
        # The parts' stamps tell apart two states of a file that had only just been written.
        state = table, [part.file.stamp for part in table.parts]
        with self._lock:
            if state != self._state:
                self._ranges, self._state = list(_hashed_ranges(table)), state
            return self._ranges


@lru_cache(_KEPT_SOURCES)
def _kept_for(path: str) -> _KeptRanges:
    return _KeptRanges()


def _hashed_ranges(table: ParquetTable) -> Iterator[_HashedRange]:
    for number, file in enumerate(table.files):
        for rows in row_ranges(table, number):
            ids = table.read_ids(number, rows.start, rows.stop)
            hashes = _hashes(ids or numbered_keys(file.path, rows.start, rows.stop))
            order = np.argsort(hashes, kind="stable")
            yield _HashedRange(rows.start + (number << ROW_BITS), hashes[order], order.astype(np.uint32))


def _hashes(keys: Sequence[str]) -> Array:
    return np.fromiter(map(hash, keys), np.int64, len(keys))
