"""Which items serve as queries."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.search.snapshot import Snapshot
from twindex.store.manifest import RawSegment
from twindex.store.sampling import key_draws, merge_samples, sample_span


@dataclass(frozen=True)
class QueryOrder:
    """Every item's place among the version's items, in the order in which they are taken as queries."""

    places: Array
    held_out: int  # the first that many are the build's report sample


@dataclass(frozen=True)
class ItemQueries:
    """Items of the index that serve as queries. A place counts live items only; a row counts all."""

    places: Array  # (q,) among the version's items
    rows: Array  # (q,)
    vectors: Array  # (q, d)

    def __len__(self) -> int:
        return len(self.places)


def query_order(snapshot: Snapshot) -> QueryOrder:
    """The build's held-out sample first, and items with repeated content last."""
    segments: list[RawSegment] = list(snapshot.manifest.segments)
    everything, seed = snapshot.columns.rows, snapshot.settings.seed
    parts = [
        sample_span(snapshot.files, segments, number, slice(0, segment.rows), len(everything), seed, False)
        for number, segment in enumerate(segments)
    ]
    sample = merge_samples(parts, len(everything))
    drawn = everything[np.argsort(key_draws(snapshot.columns.read("keys").tolist(), seed), kind="stable")]
    rows = np.concatenate([sample.rows, drawn[~np.isin(drawn, sample.rows)]])
    return QueryOrder(np.searchsorted(everything, rows), sample.queries)


def queries_at(snapshot: Snapshot, places: Array) -> ItemQueries:
    """The items at these (q,) places, with their vectors."""
    rows = snapshot.columns.rows[places]
    return ItemQueries(places, rows, snapshot.vectors(rows))


def without_selves(distances: Array, rows: Array, queries: ItemQueries) -> tuple[Array, Array]:
    """Cut (q, k + 1) results to k by dropping each query's own row, or the last if that is not there."""
    kept = np.argsort(rows == queries.rows[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(distances, kept, axis=1), np.take_along_axis(rows, kept, axis=1)
