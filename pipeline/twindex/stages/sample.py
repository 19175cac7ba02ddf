"""Samples drawn by a hash of the key, so that they do not depend on the order or the history of the items."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from twindex.numerics import Array
from twindex.store.columns import Columns

_QUERIES = 1000
_FEWEST_QUERIES = 100
_QUERY_BYTES = 32 << 20


@dataclass(frozen=True)
class Samples:
    """Every item's row, in four sets. Any prefix of one of the first three is a fair sample."""

    report: Array  # queries whose recall is reported
    tuning: Array  # queries that set the probes and the shortlist
    training: Array
    repeats: Array  # of content that the others have: thousands of one picture must not speak for the rest

    def distinct(self) -> Array:
        """For the models on which recall does not depend."""
        return np.concatenate([self.training, self.tuning, self.report])


def shuffled(keys: Iterable[str], seed: int) -> Array:
    """An order of the keys' places."""
    draws = np.fromiter((xxh3_64_intdigest(key.encode(), seed) for key in keys), np.uint64)
    return np.argsort(draws, kind="stable")


def draw_samples(columns: Columns, seed: int) -> Samples:
    order = shuffled(columns.read("keys"), seed)
    first = np.zeros(len(order), bool)
    first[np.unique(columns.read("hashes").view(np.uint64)[order, 0], return_index=True)[1]] = True
    rows, row_bytes = columns.rows[order[first]], columns.readers("features")[0].array.row_bytes
    count = min(_QUERIES, len(rows) // 4, max(_FEWEST_QUERIES, _QUERY_BYTES // row_bytes))
    return Samples(rows[:count], rows[count : 2 * count], rows[2 * count :], columns.rows[order[~first]])
