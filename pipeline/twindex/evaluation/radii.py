"""The public codes' distances from each query to every other item."""

from collections.abc import Iterator

import numpy as np

from twindex import hamming
from twindex.evaluation.curves import Counts, curve_area, precision_recall
from twindex.evaluation.queries import ItemQueries
from twindex.evaluation.results import Curve
from twindex.numerics import Array
from twindex.search.index import Index

_TILE_VALUES = 1 << 24


def hamming_rows(index: Index, queries: ItemQueries) -> Iterator[Array]:
    """For each query, (items,) distances. Its own is bits + 1, which `tally` does not count."""
    codes, encoded = index.rankings.codes, index.rankings.encode(queries.vectors)
    step = max(1, _TILE_VALUES // len(codes))
    for start in range(0, len(queries), step):
        table = hamming.distances(codes, encoded[start : start + step])
        table[np.arange(len(table)), queries.places[start : start + step]] = index.bits + 1
        yield from table


def tally(distances: Array, bits: int) -> Array:
    """(bits + 1,) how many of the Hamming distances are 0, 1 and so on. Larger ones are not counted."""
    return np.bincount(distances, minlength=bits + 1)[: bits + 1]


def curve(counts: Counts) -> Curve:
    """Precision and recall by Hamming radius, from (queries, bits + 1) counts with some relevant item."""
    precision, recall = precision_recall(counts)
    return Curve(
        precision=[None if np.isnan(value) else value for value in precision.tolist()],
        recall=recall.tolist(),
        area=curve_area(counts),
        chance=float(counts.relevant.sum() / counts.total.sum()),
    )
