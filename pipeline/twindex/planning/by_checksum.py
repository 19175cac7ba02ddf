"""Finding the items that are just as they were without joining them, so that an update shuffles few rows.

Every item falls in a bucket, by a hash of its key. A bucket's checksum is the sum of a hash of each of its
items, over all that `by_key` compares. Where the source and the index have the same checksum, no item of that
bucket has been added, removed, changed or repeated. Sums can be taken in any order, so no row has to move.
"""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.numerics import Array
from twindex.planning.by_key import unchanged_counts
from twindex.planning.stored import StoredRows
from twindex.planning.tables import by_key, text_hashes, with_summary
from twindex.sources.listing import UNKNOWN_STAMP

_BUCKETS = 1 << 20  # c changes leave about c / _BUCKETS of the other items to be joined


class Hashed(NamedTuple):
    buckets: Array  # (n,) int32
    hashes: Array  # (n,) uint64


def hash_items(table: pa.Table, is_stored: bool) -> Hashed:
    """The bucket and the hash of each LISTED or STORED item. A stored item's hash is negated."""
    from pandas.util import hash_array

    hashes, stamps = by_key(table), table["stamp"].to_numpy()
    buckets = (hashes % _BUCKETS).astype(np.int32)
    # Two unknown stamps do not show that an item is the same, so the two sides must hash them differently.
    flags = table["link"].to_numpy() + 2 * (is_stored & (stamps == UNKNOWN_STAMP))
    for values in (
        stamps,
        flags.astype(np.uint64),
        _hash_texts(table["label"]),
        _hash_texts(table["metadata"]),
    ):
        hashes = hash_array(hashes) + values
    return Hashed(buckets, -hash_array(hashes) if is_stored else hash_array(hashes))


def checksums(parts: list[Hashed]) -> Array:
    """(_BUCKETS,) the sums of some results of `hash_items`, modulo 2**64. Equal items cancel out."""
    sums = np.zeros(_BUCKETS, np.uint64)
    for hashed in parts:
        # On an array that has come from another worker, `add.at` is 20 times slower than on a copy.
        np.add.at(sums, hashed.buckets, hashed.hashes.astype(np.uint64))
    return sums


def add_checksums(parts: list[Array]) -> Array:
    return sum(parts, np.zeros(_BUCKETS, np.uint64))


def listed_to_join(listed: pa.Table, hashed: Hashed, sums: Array) -> pa.Table:
    """The LISTED items in buckets that differ, by the `sums` of both sides. The summary has their `rows`."""
    listed = listed.filter((sums != 0)[hashed.buckets])
    return with_summary(listed, rows=len(listed))


def stored_to_join(stored: StoredRows, items: pa.Table, hashed: Hashed, sums: Array) -> pa.Table:
    """Likewise for STORED items. The summary also has the `ComparisonCounts` of the `unchanged` ones."""
    differs = (sums != 0)[hashed.buckets]
    unchanged = unchanged_counts(stored, items.select(["key", "label", "metadata"]).filter(~differs))
    return with_summary(items.filter(differs), rows=int(differs.sum()), unchanged=[asdict(unchanged)])


def _hash_texts(column: pa.ChunkedArray) -> Array:
    """(n,) uint64. An empty text gives 0, at next to no cost."""
    hashes, filled = np.zeros(len(column), np.uint64), pc.not_equal(column, "")
    hashes[filled.to_numpy()] = text_hashes(column.filter(filled).cast(pa.large_binary()).to_pylist())
    return hashes
