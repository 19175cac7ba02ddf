"""A Parquet column of image files as a source."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from twindex.errors import BadImageError
from twindex.numerics import Array
from twindex.sources.listing import Cursor, Listing, ListingOptions
from twindex.sources.members import Member
from twindex.sources.parquet import listing
from twindex.sources.parquet.contents import ColumnReader, Content, content_types
from twindex.sources.parquet.files import read_footer
from twindex.sources.parquet.lookup import find_places
from twindex.sources.parquet.table import ParquetTable
from twindex.sources.pictures import ImageSource, Opener
from twindex.sources.readers import ItemReader, PictureReader
from twindex.sources.roots import TableRoot
from twindex.sources.rows import ROW_BITS, pack_rows, scan_rows, unpack_rows

_BATCH_ROWS = 8
_SMALL_GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class ParquetPictures(ImageSource):
    """Rows are read in order, as the members of a compressed tar are, and so their places are `Member`s.

    A member's `offset` is the row's place as `rows` describes it, and its `archive` stands for a run of rows
    that one task should read. Only the listings of `list_part` hold the bare numbers.
    """

    table: ParquetTable = field(kw_only=True)
    content: Content = field(kw_only=True)

    @property
    def root(self) -> str:
        return TableRoot(self.table.path)

    @property
    def has_columns(self) -> bool:
        return True

    def first_cursors(self) -> list[Cursor]:
        content_types(self.table, self.content)
        return listing.first_cursors(self.table)

    def list_part(self, cursor: Cursor, context: ListingOptions) -> Listing:
        return listing.list_part(self.table, self.content, cursor, context.labelled)

    def next_cursors(self, further: list[Cursor], visited: list[Cursor]) -> list[Cursor]:
        return further

    def file_stamps(self) -> Iterator[tuple[str, int]]:
        return listing.file_stamps(self.table)

    def scan(self, labelled: bool = True) -> Listing:
        whole = scan_rows(self, ListingOptions(labelled))
        whole.places = self._members(np.asarray(whole.places))
        return whole

    def pack_places(self, places: Iterable[Any]) -> list[bytes]:
        return pack_rows(places if isinstance(places, np.ndarray) else [each.offset for each in places])

    def unpack_places(self, packed: Sequence[bytes]) -> list[str | Member]:
        return [*self._members(unpack_rows(packed))]

    def file_of(self, packed: bytes) -> str:
        return self.table.files[int.from_bytes(packed) >> ROW_BITS].path

    @contextmanager
    def reader(self) -> Iterator[ItemReader]:
        with ColumnReader(self.table, self.content.column, _BATCH_ROWS) as column:
            yield PictureReader(lambda packed: _file_at(column, int.from_bytes(packed)))

    def places_of(self, keys: Iterable[str]) -> dict[str, Any]:
        content_types(self.table, self.content)
        places = find_places(self.table, keys)
        return dict(zip(places, self._members(np.array(list(places.values()), np.int64)), strict=True))

    @contextmanager
    def reading(self) -> Iterator[Opener]:
        with ColumnReader(self.table, self.content.column, _BATCH_ROWS) as column:
            yield lambda member: _file_at(column, member.offset)

    def large_row_group(self, member: Member) -> str | None:
        """Names the row group that holds a member, unless that is cheap to decode for one picture."""
        number, row = divmod(member.offset, 1 << ROW_BITS)
        footer = read_footer(self.table.parts[number].file)
        group = footer.group_of(row)
        is_large = footer.metadata.row_group(group).total_byte_size > _SMALL_GROUP_BYTES
        return f"{number}/{group}" if is_large else None

    def _members(self, places: Array) -> list[Member]:
        numbers, rows = np.divmod(places, 1 << ROW_BITS)
        runs = places - rows % listing.PICTURES.piece_rows + 1  # small row groups share a run
        for number in np.unique(numbers).tolist():
            own = numbers == number
            streams = listing.streams_of(self.table, number, rows[own], listing.PICTURES).astype(np.int64)
            runs[own] = np.where(streams, streams, runs[own])
        return [
            Member(f"{run:016x}", place, size=0, streamed=True)
            for run, place in zip(runs.tolist(), places.tolist(), strict=True)
        ]


def _file_at(column: ColumnReader, place: int) -> BinaryIO:
    value = column.values_from(place)[0].as_py()
    data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
    if data is None:
        raise BadImageError(f"holds only the path {path}, and not the file's bytes" if path else "is null")
    return io.BytesIO(data)
