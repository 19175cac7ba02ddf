"""Samples drawn by a hash of the key, so that they do not depend on the order or the history of the items."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from twindex.numerics import Array

_QUERIES = 1000
_FEWEST_QUERIES = 100
_QUERY_BYTES = 32 << 20


@dataclass(frozen=True)
class Samples:
    """Row numbers in three sets that share none. Any prefix of one is a fair sample."""

    report: Array  # queries whose recall is reported
    tuning: Array  # queries that set the probes and the shortlist
    training: Array

    def everything(self) -> Array:
        """All rows, for the models on which recall does not depend."""
        return np.concatenate([self.training, self.tuning, self.report])


def shuffled(keys: Iterable[str], seed: int) -> Array:
    """An order of the keys' places."""
    draws = np.fromiter((xxh3_64_intdigest(key.encode(), seed) for key in keys), np.uint64)
    return np.argsort(draws, kind="stable")


def draw_samples(rows: Array, keys: Array, seed: int, row_bytes: int) -> Samples:
    order = rows[shuffled(keys, seed)]
    queries = min(_QUERIES, len(rows) // 4, max(_FEWEST_QUERIES, _QUERY_BYTES // row_bytes))
    return Samples(order[:queries], order[queries : 2 * queries], order[2 * queries :])
