"""A Parquet column of embeddings as a source."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.errors import InputError
from twindex.images import Picture
from twindex.limits import MAX_DIMENSIONS
from twindex.numerics import Array
from twindex.sources.features import FeatureSource
from twindex.sources.hashes import row_hashes
from twindex.sources.listing import Cursor, Listing, ListingOptions
from twindex.sources.matrices.base import common_width
from twindex.sources.parquet import listing
from twindex.sources.parquet.contents import ColumnReader, Content, content_types, element_type
from twindex.sources.parquet.files import read_footer, storage_type
from twindex.sources.parquet.table import ParquetTable
from twindex.sources.readers import Decoder, ItemBatch, ItemReader, hash_rows_in_steps
from twindex.sources.rows import ROW_BITS, unpack_rows
from twindex.wording import counted

_BATCH_VALUES = 1 << 18  # decoded at a time, few enough to stay in the processor's cache
_SAMPLED_PARTS = 8
_SAMPLED_ROWS = 1024


@dataclass(frozen=True)
class ParquetFeatures(FeatureSource):
    """`dataset` is the column as the user named it, if they did."""

    table: ParquetTable = field(kw_only=True)
    content: Content = field(kw_only=True)

    @cached_property
    def row_type(self) -> tuple[int, str]:
        """Lists of a fixed size give the width. Where sizes vary, it is the most common one in a sample."""
        types = {
            number: storage_type(kind) for number, kind in content_types(self.table, self.content).items()
        }
        widths = {
            kind.list_size: self.parts[number].path
            for number, kind in types.items()
            if pa.types.is_fixed_size_list(kind)
        }
        width = (
            common_width(widths, f"the parts in {self.path}") if widths else self._usual_width(list(types))
        )
        name = self.content.column
        if not width:
            raise InputError(f"no row of {self.path} has numbers in `{name}`, so there is nothing to read")
        if width > MAX_DIMENSIONS:
            raise InputError(f"{self.path} has {width:,} dimensions; the limit is {MAX_DIMENSIONS:,}")
        dtype = np.result_type(*{_numpy_type(kind) for kind in types.values()})
        return width, "uint8" if dtype.kind == "b" else dtype.name

    @property
    def has_columns(self) -> bool:
        return True

    def first_cursors(self) -> list[Cursor]:
        _ = self.row_type
        return listing.first_cursors(self.table)

    def list_part(self, cursor: Cursor, context: ListingOptions) -> Listing:
        return listing.list_part(self.table, self.content, cursor, context.labelled)

    def file_stamps(self) -> Iterator[tuple[str, int]]:
        return listing.file_stamps(self.table)

    @contextmanager
    def reader(self) -> Iterator[ItemReader]:
        with self._column() as column:
            yield _EmbeddingReader(column, *self.row_type)

    def read(self, places: Array) -> tuple[Array, dict[int, str]]:
        """The (n, width) rows at listed places, in any order, and why some are of no use. Those are zeros."""
        reads = list(self.read_in_steps(places, max(1, len(places))))
        return reads[0] if reads else (np.zeros((0, self.row_type[0]), self.row_type[1]), {})

    def read_in_steps(self, places: Array, step: int) -> Iterator[tuple[Array, dict[int, str]]]:
        with self._column() as column:
            for start in range(0, len(places), step):
                read = _EmbeddingReader(column, *self.row_type).rows(places[start : start + step])
                yield read.columns["features"], read.skipped | read.unreadable

    def _column(self) -> ColumnReader:
        return ColumnReader(self.table, self.content.column, max(1, _BATCH_VALUES // self.row_type[0]))

    def _usual_width(self, numbers: list[int]) -> int:
        """By the first rows with values in parts from all over the source, and if need be in the others."""
        spread, sizes = numbers[:: max(1, len(numbers) // _SAMPLED_PARTS)], Counter[int]()
        with ColumnReader(self.table, self.content.column, batch_rows=128) as column:
            for at, number in enumerate(dict.fromkeys(chain(spread, numbers))):
                if at < len(spread) or not sizes:
                    sizes.update(self._first_sizes(column, number))
        return max(sizes, key=sizes.__getitem__, default=0)

    def _first_sizes(self, column: ColumnReader, number: int) -> list[int]:
        """The sizes of a part's first lists that are not empty. A damaged row group is passed over."""
        footer, sizes, row = read_footer(self.table.parts[number].file), list[int](), 0
        while row < footer.starts[-1] and len(sizes) < _SAMPLED_ROWS:
            place, row = row, int(footer.starts[footer.group_of(row) + 1])
            with suppress(OSError):
                lists = column.values_from(place + (number << ROW_BITS))
                sizes += [size for size in _sizes(lists).tolist() if size > 0]
                row = place + len(lists)
        return sizes


@dataclass(frozen=True)
class _EmbeddingReader:
    column: ColumnReader
    width: int
    dtype: str

    def hashes(self, places: Sequence[bytes]) -> ItemBatch:
        return hash_rows_in_steps(self.features, places, self.width)

    def features(self, places: Sequence[bytes], *_: Any, **__: Any) -> ItemBatch:
        read = self.rows(unpack_rows(places))
        read.columns["hashes"] = row_hashes(read.columns["features"]).copy()
        read.columns["hashes"][[*read.skipped, *read.unreadable]] = 0
        return read

    def pictures(self, places: Sequence[bytes], decode: Decoder) -> Iterator[Picture]:
        return iter(())

    def rows(self, places: Array) -> ItemBatch:
        """Only the `features`, of (n,) places in any order."""
        read = ItemBatch({"features": np.zeros((len(places), self.width), self.dtype)})
        order = np.argsort(places, kind="stable")
        ascending, done = np.asarray(places, np.int64)[order], 0
        while done < len(places):
            first = int(ascending[done])
            try:
                lists = self.column.values_from(first)
            except OSError as error:
                read.unreadable[int(order[done])] = f"cannot be read: {error.strerror}"
                done += 1
                continue
            end = int(np.searchsorted(ascending, first + len(lists)))
            rows, indices = ascending[done:end] - first, order[done:end]
            values, reasons = self._table_of(lists[: rows[-1] + 1])
            read.columns["features"][indices] = values if (np.diff(rows) == 1).all() else values[rows]
            for at in np.flatnonzero(np.isin(rows, list(reasons))).tolist() if reasons else ():
                read.skipped[int(indices[at])] = reasons[rows[at]]
            done = end
        return read

    def _table_of(self, lists: pa.Array) -> tuple[Array, dict[int, str]]:
        """n lists as (n, width) numbers, and why some are of no use, by their rows. Those are zeros."""
        lists = getattr(lists, "storage", lists)
        sizes = _sizes(lists)
        good = sizes == self.width
        if good.all() and not (numbers := lists.flatten()).null_count:
            return numbers.to_numpy(zero_copy_only=False).reshape(-1, self.width), {}
        reasons = {
            row: "is null" if size < 0 else f"has {counted(size, 'value')}, not {self.width:,} as other rows"
            for row, size in zip(np.flatnonzero(~good).tolist(), sizes[~good].tolist(), strict=True)
        }
        values = np.zeros((len(lists), self.width), self.dtype)
        if good.any():
            missing = lists.filter(good).flatten().is_null().to_numpy(zero_copy_only=False)
            gappy = np.flatnonzero(good)[missing.reshape(-1, self.width).any(axis=1)]
            reasons |= dict.fromkeys(gappy.tolist(), "holds null values")
            good[gappy] = False
            values[good] = lists.filter(good).flatten().to_numpy(zero_copy_only=False).reshape(-1, self.width)
        return values, reasons


def _sizes(lists: pa.Array) -> Array:
    """(n,) the length of each list, or -1 for a null."""
    if pa.types.is_null(lists.type):
        return np.full(len(lists), -1)
    lengths = pc.list_value_length(getattr(lists, "storage", lists))
    sizes: Array = (lengths.fill_null(-1) if lengths.null_count else lengths).to_numpy()
    return sizes


def _numpy_type(lists: pa.DataType) -> np.dtype[Any]:
    dtype: np.dtype[Any] = pa.array([], element_type(lists)).to_numpy(zero_copy_only=False).dtype
    return dtype
