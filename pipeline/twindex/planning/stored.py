"""The rows that the store already has: the current version's, and those that unfinished runs left."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from twindex.errors import DamageError
from twindex.numerics import Array
from twindex.planning.tables import CONTENTS, STORED, blanks, concatenated, hash_column, with_columns
from twindex.sources.succession import Succession
from twindex.store.columns import first_rows, live_rows, reader_of, take_rows
from twindex.store.files import Files
from twindex.store.leftovers import UnfinishedSegment
from twindex.store.manifest import RawSegment
from twindex.store.reading import Reader
from twindex.store.records import StoredArray
from twindex.store.stamps import NewerStamps, read_newer_stamps


@dataclass(frozen=True)
class StoredRows:
    """One numbering of all those rows. The version's come first, and have the numbers that searches use."""

    files: Files
    segments: list[RawSegment]
    unfinished: list[UnfinishedSegment]  # only those with the kind of features that this run makes
    reusable: bool  # whether the version's features are of that kind too
    rewrite: bool  # whether every item must be stored again, even one that is as it was
    succession: Succession  # what becomes of the version's keys

    @cached_property
    def arrays(self) -> list[dict[str, StoredArray]]:
        return [segment.items.arrays for segment in self.segments] + [each.arrays for each in self.unfinished]

    @cached_property
    def firsts(self) -> Array:
        """The number of each segment's first row, and then the end of all."""
        return first_rows([arrays["keys"].rows for arrays in self.arrays])

    @property
    def first_unfinished(self) -> int:
        return int(self.firsts[len(self.segments)])

    def take(self, name: str, rows: Array) -> Array:
        """Those rows of one array, such as `features`."""
        parts = slice(0 if self.reusable else len(self.segments), len(self.arrays))
        return take_rows(
            [Reader(self.files, each[name]) for each in self.arrays[parts]], self.firsts[parts], rows
        )

    def unfinished_batches(self, rows: int) -> list[tuple[int, list[int]]]:
        """The shards of unfinished runs, about `rows` at a time, each batch with its segment's number."""
        found = []
        for number, segment in enumerate(self.unfinished, len(self.segments)):
            step = max(1, rows // segment.arrays["keys"].shard_rows)
            found += [(number, segment.shards[at : at + step]) for at in range(0, len(segment.shards), step)]
        return found


def read_stamp_hint(stored: StoredRows, number: int) -> pa.Table:
    return pa.table(read_newer_stamps(stored.files, stored.segments[number])._asdict())


def read_items(stored: StoredRows, number: int, span: slice, stamp_hint: pa.Table) -> pa.Table:
    """The items in a span of one of the version's segments, as a STORED table with translated keys."""
    rows = live_rows(stored.files, stored.segments[number], span)
    newer = NewerStamps(stamp_hint["rows"].to_numpy(), stamp_hint["stamps"].to_numpy())
    table = _read_span(stored, number, span)
    table = table if len(rows) == len(table) else table.take(rows - span.start)
    if not stored.succession.changes_nothing:
        table = with_columns(table, key=stored.succession.translated(table["key"].to_pylist()))
    return table.set_column(3, "stamp", [newer.applied(rows, table["stamp"].to_numpy())])


def read_unfinished(stored: StoredRows, number: int, shards: list[int]) -> pa.Table:
    """The items in some shards of an unfinished segment, as a STORED table. Damaged shards are left out."""
    tables = []
    for shard in shards:
        try:
            tables.append(_read_span(stored, number, stored.arrays[number]["keys"].shard_span(shard)))
        except DamageError:
            continue
    return concatenated(tables, STORED).drop_null()


def read_contents(stored: StoredRows, number: int, span: slice) -> pa.Table:
    """The content hashes in a span of a segment. Deleted rows count, as their content may come back."""
    hashes = hash_column(Reader(stored.files, stored.arrays[number]["hashes"]).read(span))
    return pa.table([hashes, stored.firsts[number] + np.arange(span.start, span.stop)], CONTENTS).drop_null()


def _read_span(stored: StoredRows, number: int, span: slice) -> pa.Table:
    keys, labels, links, stamps, hashes = (
        Reader(stored.files, stored.arrays[number][name]).read(span)
        for name in ("keys", "labels", "links", "stamps", "hashes")
    )
    rows = stored.firsts[number] + np.arange(span.start, span.stop)
    records = blanks(len(rows))
    if number < len(stored.segments) and stored.segments[number].metadata:
        records = reader_of(stored.files, stored.segments[number], "records").read(span)
    return pa.table([keys, labels, links, stamps, hash_column(hashes), records, rows], STORED)
