"""Features as a source: one file, or a folder of them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from twindex.errors import InputError
from twindex.limits import MAX_ITEMS
from twindex.numerics import Array
from twindex.sources.listing import (
    IF_ZEROS_ARE_REAL,
    UNKNOWN_STAMP,
    Cursor,
    Listing,
    ListingOptions,
    stamp_digest,
    stamp_of,
)
from twindex.sources.matrices import columns
from twindex.sources.matrices.base import Column, Matrix, common_width
from twindex.sources.matrices.files import FileVersion
from twindex.sources.matrices.gaps import LOOKS_UNWRITTEN, UNWRITTEN, Gap, disjoint
from twindex.sources.matrices.hdf5 import inspect_hdf5
from twindex.sources.matrices.npy import inspect_npy
from twindex.sources.readers import ItemReader, RowReader
from twindex.sources.rows import ROW_BITS, RowNames, list_rows, pack_rows, scan_rows, unpack_rows
from twindex.sources.trees import File, has_file

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy")
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_SPAN_BYTES = 32 << 20
_GAPS_PER_CURSOR = 256

# Each unreadable row is reported by its key. A file is refused if that would cost far more than its data.
_UNREADABLE_ALLOWED = 1_000_000
_UNREADABLE_PER_READABLE = 10


def is_feature_file(path: str) -> bool:
    """Whether the name is that of an npy, HDF5 or Parquet file."""
    return path.lower().endswith(_SUFFIXES + _PARQUET_SUFFIXES)


def is_parquet(path: str) -> bool:
    return path.lower().endswith(_PARQUET_SUFFIXES)


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


class _RowRange(NamedTuple):
    """What one task lists, with all that it must know about the rest of its file. Cursors are its JSON."""

    file: int
    start: int
    stop: int
    signed_labels: bool  # the file's classes are -1 and 1
    gaps: list[Gap]


@dataclass(frozen=True)
class FeatureSource:
    """npy and HDF5 files. `protocol.Source` describes the methods, and `rows` the places.

    The files' headers are read once, and travel with the source when it is pickled. Whoever then finds a file
    in another state raises an InputError, so a run never mixes two states of one file.
    """

    path: str
    parts: tuple[File, ...]  # as they were when the source was opened; a single file's path is ""
    dataset: str | None = None
    one_row: bool = False  # a 1-D array is one row, as suits a query
    rows_per_listing: int = 262_144
    remarks: tuple[str, ...] = ()  # on how the parts were chosen
    alias: str = ""  # the location to show and to record, if the files are a passing copy

    def __getstate__(self) -> dict[str, Any]:
        return {"row_type": self.row_type} | self.__dict__

    @property
    def location(self) -> str:
        return self.alias or (f"{self.path}::{self.dataset}" if self.dataset else self.path)

    @property
    def root(self) -> str:
        return self.path

    @cached_property
    def row_type(self) -> tuple[int, str]:
        """The width of the rows, and a NumPy type that holds those of every file."""
        widths = {matrix.width: part.path for part, matrix in zip(self.parts, self._matrices, strict=True)}
        width = common_width(widths, f"the parts in {self.path}")
        return width, np.result_type(*{matrix.dtype for matrix in self._matrices}).name

    @property
    def has_columns(self) -> bool:
        return False

    def first_cursors(self) -> list[Cursor]:
        """One for each file. Faults that the headers show, such as too many rows, are raised here."""
        _ = self.row_type
        return [json.dumps(number) for number in range(len(self.parts))]

    def list_part(self, cursor: Cursor, context: ListingOptions) -> Listing:
        """List a range of one file's rows. A file's first cursor also divides the rest of it into ranges."""
        position = json.loads(cursor)
        if not isinstance(position, int):
            return self._list_rows(_RowRange(*position), context.labelled)
        first, *rest = self._divide(position, context)
        listing, stamps = self._list_rows(first, context.labelled), self._stamps(position)
        listing.further = [json.dumps(rows) for rows in rest]
        listing.stamp_sum = sum(stamp_digest(*entry) for entry in stamps) % 2**64
        listing.stamps_trusted &= all(stamp != UNKNOWN_STAMP for _, stamp in stamps)
        listing.remarks = list(self.remarks)
        labels = self._matrices[position].labels
        if context.labelled and labels and columns.has_several_labels(labels):
            listing.remarks += [f"The `labels` in {self.path} are not used: an item can have only one label."]
        return listing

    def next_cursors(self, further: list[Cursor], visited: list[Cursor]) -> list[Cursor]:
        return further

    def file_stamps(self) -> Iterator[tuple[str, int]]:
        """The path and stamp of each file, and of those that an HDF5 file refers to."""
        if all(self._is_npy(part) and part.stamp != UNKNOWN_STAMP for part in self.parts):
            return ((part.path, part.stamp) for part in self.parts)
        try:
            _ = self._matrices
        except InputError:  # listing meets it again, and reports it
            return ((part.path, UNKNOWN_STAMP) for part in self.parts)
        return chain.from_iterable(map(self._stamps, range(len(self.parts))))

    def pack_places(self, places: Any) -> list[bytes]:
        return pack_rows(places)

    def unpack_places(self, packed: Sequence[bytes]) -> Array:
        return unpack_rows(packed)

    def scan(self, labelled: bool = True, allow_zeros: bool = False) -> Listing:
        """List every row in this process. A file's own labels are read, and must fit, only if `labelled`."""
        return scan_rows(self, ListingOptions(labelled, allow_zeros=allow_zeros))

    def file_of(self, packed: bytes) -> str:
        return self.parts[int.from_bytes(packed) >> ROW_BITS].path

    def has_file(self, path: str) -> bool:
        return has_file(self.path, path)

    def reader(self) -> AbstractContextManager[ItemReader]:
        return nullcontext(RowReader(lambda packed: self.read(self.unpack_places(packed))))

    def read(self, places: Array) -> tuple[Array, dict[int, str]]:
        """The (n, width) rows at listed places, in any order, and why some could not be read.

        The reasons are by index into `places`, and those rows are zeros. They are for damage that only
        reading shows: rows that are missing or unwritten are in `Listing.unreadable`, and have no place.
        """
        width, dtype = self.row_type
        order = np.argsort(places, kind="stable")
        ascending = np.asarray(places, np.int64)[order]
        values = np.empty((len(places), width), dtype)
        unreadable: dict[int, str] = {}
        span_rows = max(1, _SPAN_BYTES // (width * values.itemsize))
        done = 0
        while done < len(places):
            number, start = divmod(int(ascending[done]), 1 << ROW_BITS)
            end = int(np.searchsorted(ascending, ascending[done] + span_rows))
            rows, indices = ascending[done:end] - (number << ROW_BITS), order[done:end]
            span, gaps = self._matrices[number].values.read(start, int(rows[-1]) + 1)
            values[indices] = span if (np.diff(rows) == 1).all() else span[rows - start]
            for first, last, reason in gaps:
                failed = indices[np.searchsorted(rows, first) : np.searchsorted(rows, last)]
                values[failed] = 0
                unreadable |= dict.fromkeys(failed.tolist(), reason)
            done = end
        return values, unreadable

    def read_in_steps(self, places: Array, step: int) -> Iterator[tuple[Array, dict[int, str]]]:
        """`read` for each run of `step` places."""
        return (self.read(places[start : start + step]) for start in range(0, len(places), step))

    @cached_property
    def _matrices(self) -> list[Matrix]:
        matrices, rows = [], 0
        for part in self.parts:
            file = FileVersion.of(self.path, part)
            matrix = (
                inspect_npy(file, self.one_row) if self._is_npy(part) else inspect_hdf5(file, self.dataset)
            )
            matrices.append(matrix)
            if (rows := rows + matrix.rows) > MAX_ITEMS:
                raise InputError(
                    f"the parts in {self.path} have {rows:,} rows or more; the limit is {MAX_ITEMS:,} items"
                )
        return matrices

    def _is_npy(self, part: File) -> bool:
        return is_npy(part.path or self.path)

    def _stamps(self, number: int) -> list[tuple[str, int]]:
        matrix = self._matrices[number]
        return [(self.parts[number].path, matrix.stamp), *matrix.linked]

    def _divide(self, number: int, options: ListingOptions) -> list[_RowRange]:
        """Find out what only a whole file can tell, and share it among ranges of its rows: one at least."""
        matrix = self._matrices[number]
        rows, labels = matrix.rows, _used_labels(matrix, options.labelled)
        gaps = _feature_gaps(matrix, options.allow_zeros)
        gaps = disjoint(gaps + (columns.label_gaps(labels, rows) if labels else []))
        lacking = sum(gap.stop - gap.start for gap in gaps)
        if lacking > max(_UNREADABLE_ALLOWED, _UNREADABLE_PER_READABLE * (rows - lacking)):
            raise InputError(
                f"{matrix.name} declares {rows:,} rows but holds only {rows - lacking:,}: row "
                f"{gaps[0].start:,} {gaps[0].reason}. Run again once it is complete, or resize it"
            )
        if matrix.ids:
            columns.check_ids(matrix.ids, rows)
        signed = labels is not None and columns.minus_one_is_class(labels, rows, gaps)

        starts = {0, *range(0, rows, self.rows_per_listing)}
        starts |= {gap.start for gap in gaps[_GAPS_PER_CURSOR::_GAPS_PER_CURSOR]}
        gap_starts, gap_stops = np.array([gap[:2] for gap in gaps], np.int64).reshape(-1, 2).T.copy()
        return [
            _RowRange(
                number,
                start,
                stop,
                signed,
                gaps[np.searchsorted(gap_stops, start, "right") : np.searchsorted(gap_starts, stop)],
            )
            for start, stop in pairwise([*sorted(starts), rows])
        ]

    def _list_rows(self, rows: _RowRange, labelled: bool) -> Listing:
        number, start, stop, signed, gaps = rows
        matrix, path = self._matrices[number], self.parts[number].path
        stamp = stamp_of(matrix.stamp, path, self.dataset, *matrix.linked, *self._id_facts(number))
        names = self._names(number, start, stop, labelled)
        listing = list_rows(names, number, path, range(start, stop), stamp, gaps)
        if column := _used_labels(matrix, labelled):
            readable = np.zeros(stop - start, bool)
            readable[np.asarray(listing.places) - (start + (number << ROW_BITS))] = True
            labels = columns.read_labels(column, matrix.rows, start, stop, readable, signed)
            listing.labels = labels if any(labels) else None
        return listing

    def _names(self, number: int, start: int, stop: int, labelled: bool) -> RowNames:
        matrix = self._matrices[number]
        return RowNames(columns.read_ids(matrix.ids, matrix.rows, start, stop) if matrix.ids else None)

    def _id_facts(self, number: int) -> tuple[object, ...]:
        """What decides which of a file's rows has which key, besides the file. It enters the rows' stamps."""
        return ()


def _feature_gaps(matrix: Matrix, allow_zeros: bool) -> list[Gap]:
    """The rows whose features are missing. With `allow_zeros`, those that are only unwritten are not."""
    gaps = []
    for gap in matrix.values.gaps(by_content=not allow_zeros):
        if gap.reason not in (UNWRITTEN, LOOKS_UNWRITTEN):
            gaps.append(gap)
        elif not allow_zeros:
            gaps.append(gap._replace(reason=f"{gap.reason} {IF_ZEROS_ARE_REAL}"))
    return gaps


def _used_labels(matrix: Matrix, labelled: bool) -> Column | None:
    labels = matrix.labels
    return labels if labelled and labels and not columns.has_several_labels(labels) else None
