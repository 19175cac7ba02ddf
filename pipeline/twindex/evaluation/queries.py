"""Which items serve as queries."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.numerics.tasks import InProcess
from twindex.search.snapshot import Snapshot
from twindex.stages.sample import draw_sample


@dataclass(frozen=True)
class Order:
    """Every item's place among the version's items, in the order in which they are taken as queries."""

    places: Array
    held_out: int  # the first that many are the build's report sample


@dataclass(frozen=True)
class Queries:
    places: Array  # (q,) among the version's items
    rows: Array  # (q,)
    vectors: Array  # (q, d)

    def __len__(self) -> int:
        return len(self.places)


def query_order(snapshot: Snapshot) -> Order:
    """The build's sample comes first, and then the items that repeat its content."""
    segments, everything = snapshot.manifest.segments, snapshot.columns.rows
    sample = draw_sample(
        InProcess(), snapshot.files, segments, segments, len(everything), snapshot.settings.seed, False
    )
    rows = np.concatenate([sample.rows, np.setdiff1d(everything, sample.rows, assume_unique=True)])
    return Order(np.searchsorted(everything, rows), sample.queries)


def queries_at(snapshot: Snapshot, places: Array) -> Queries:
    rows = snapshot.columns.rows[places]
    return Queries(places, rows, snapshot.vectors(rows))


def without_selves(distances: Array, rows: Array, queries: Queries) -> tuple[Array, Array]:
    """(q, k + 1) results less each query's own row; or less the last, where copies crowded it out."""
    kept = np.argsort(rows == queries.rows[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(distances, kept, axis=1), np.take_along_axis(rows, kept, axis=1)
