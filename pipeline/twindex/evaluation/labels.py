"""How well each ranking puts items of the query's label first.

An item without a label is neither right nor wrong. Items at one distance share the credit for their places.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from twindex import hashing
from twindex.evaluation.curves import Counts, average_precision, mean_average_precision, precision_at
from twindex.evaluation.distances import distance_rows
from twindex.evaluation.neighbours import ivf_neighbours
from twindex.evaluation.queries import ItemQueries, QueryOrder, queries_at, without_selves
from twindex.evaluation.radii import curve, hamming_rows, tally
from twindex.evaluation.results import ByLabel, Quality
from twindex.numerics import Array
from twindex.search.index import Index

_NO_CLASS = -1
_FEWEST_QUERIES = 100
_MOST_PAIRS = 200_000_000  # every query sorts the whole collection


@dataclass(frozen=True)
class _SortedDistances:
    """One query's ascending distances: to the items of its label, to all labelled ones, and to all."""

    relevant: Array
    labelled: Array
    everything: Array

    def shares(self, distances: Array) -> Array:
        """(2, n): of the items at each of these distances, the shares that are relevant and labelled."""
        ties = [_ties(values, distances)[1] for values in (self.relevant, self.labelled, self.everything)]
        shares: Array = np.array(ties[:2]) / ties[2]
        return shares

    def average_precision(self) -> float:
        distances, relevant = np.unique(self.relevant, return_counts=True)
        before, tied = _ties(self.labelled, distances)
        # What lies between two relevant distances is all wrong, so one tie can stand for it.
        between = before - np.concatenate([[0], (before + tied)[:-1]])
        columns = np.column_stack([0 * between, relevant]), np.column_stack([between, tied])
        return float(average_precision(Counts(*(column.reshape(1, -1) for column in columns)))[0])


def by_label(index: Index, order: QueryOrder, ks: Sequence[int], list_sizes: Array) -> ByLabel | None:
    """Score each ranking by its results' labels, at each k. None unless two items share a label."""
    classes = _classes(index)
    labelled = classes != _NO_CLASS
    sizes = np.bincount(classes[labelled], minlength=1)
    usable = (labelled & (sizes[classes] > 1))[order.places]
    if not usable.any():
        return None
    # Where the held-out sample has few labels, other items make up the number.
    count = max(_FEWEST_QUERIES, min(int(usable[: order.held_out].sum()), _MOST_PAIRS // len(index)))
    queries = queries_at(index.snapshot, order.places[usable][:count])
    items = int(labelled.sum())
    chances = (sizes[classes[queries.places]] - 1) / (items - 1)
    rankings = _by_distance(index, queries, classes, chances, ks, list_sizes)
    rankings["hamming"], counts = _by_hamming(index, queries, classes, ks)
    return ByLabel(
        items=items,
        classes=len(sizes),
        queries=len(queries),
        chance=float(chances.mean()),
        hasher_saw_labels=_hasher_saw(index, items, max(len(queries), order.held_out)),
        rankings={name: rankings[name] for name in ("distance", "exact", "hamming", "surrogate")},
        curve=curve(counts),
    )


def _classes(index: Index) -> Array:
    """(items,) the number of each item's label."""
    numbers = {"": _NO_CLASS}
    return np.array([numbers.setdefault(label, len(numbers) - 1) for label in index.labels()], np.int32)


def _hasher_saw(index: Index, labelled: int, queries: int) -> bool:
    """Whether a supervised hasher may have been trained on the queries.

    It takes the held-out sample last, and only if the other items do not fill its own sample.
    """
    settings = index.snapshot.settings
    others = min(labelled, index.snapshot.manifest.model.items) - queries
    return settings.supervised and others < hashing.sample_size(settings.hasher, True)


def _by_distance(
    index: Index, queries: ItemQueries, classes: Array, chances: Array, ks: Sequence[int], list_sizes: Array
) -> dict[str, Quality]:
    """The exact order, and the two rankings that use the IVF lists."""
    rows, labelled = index.snapshot.columns.rows, classes != _NO_CLASS
    table = [np.searchsorted(rows, ivf_neighbours(index, queries, k)[1]) for k in ks]
    surrogate = list(_surrogate(index, queries, ks, list_sizes))
    # For each k: the relevant and the labelled results, summed over the queries.
    sums = {name: np.zeros((len(ks), 2)) for name in ("distance", "exact", "surrogate")}
    averages, complete = [], bool(labelled.all())
    for at, distances in enumerate(distance_rows(index.snapshot, queries)):
        everything, own = np.sort(distances), classes == classes[queries.places[at]]
        known = everything if complete else np.sort(distances[labelled])
        ordered = _SortedDistances(np.sort(distances[own])[:-1], known[:-1], everything[:-1])
        averages.append(ordered.average_precision())
        unordered = np.array([chances[at], 1]) * len(ordered.labelled) / len(ordered.everything)
        for depth, k in enumerate(ks):
            places, settled = (values[at] for values in surrogate[depth])
            sums["exact"][depth] += ordered.shares(everything[:k]).sum(axis=1)
            sums["distance"][depth] += ordered.shares(distances[table[depth][at]]).sum(axis=1)
            sums["surrogate"][depth] += ordered.shares(distances[places[settled]]).sum(axis=1)
            sums["surrogate"][depth] += unordered * (~settled).sum()
    # Asked for every item, the default search is exact search.
    whole = float(np.mean(averages))
    return {
        name: Quality(_precisions(ks, found), None if name == "surrogate" else whole)
        for name, found in sums.items()
    }


def _surrogate(
    index: Index, queries: ItemQueries, ks: Sequence[int], list_sizes: Array
) -> Iterator[tuple[Array, Array]]:
    """For each k: the (q, k) places of the surrogate ranking's results, and whether each is settled.

    A result is unsettled if it ties with items past the k-th. Only storage order put it ahead of them, so it
    is scored as a random item would be.
    """
    models, search = index.snapshot.models, index.rankings.by_surrogate
    best = models.table.network.best_lists(models.table.projection.project(models.inputs(queries.vectors)), 1)
    # Two more: the query itself, and one to see past the cut.
    depths = [min(k + 2, len(index)) for k in ks]
    deepest = search(queries.vectors, max(depths))
    # A deep search starts like a shallow one, unless it ran out of items and opened more lists.
    short = list_sizes[best[:, 0]] < max(depths)
    for k, depth in zip(ks, depths, strict=True):
        scores, rows = (values[:, :depth].copy() for values in deepest)
        if short.any() and depth < max(depths):
            scores[short], rows[short] = search(queries.vectors[short], depth)
        scores, rows = without_selves(scores, rows, queries)
        settled = (scores[:, :k, None] != scores[:, None, k:]).all(axis=2)
        yield np.searchsorted(index.snapshot.columns.rows, rows[:, :k]), settled


def _by_hamming(
    index: Index, queries: ItemQueries, classes: Array, ks: Sequence[int]
) -> tuple[Quality, Counts]:
    """The quality of ranking by the public codes, and the counts by radius for its curve."""
    labelled = classes != _NO_CLASS
    relevant, known, everything = np.empty((3, len(queries), index.bits + 1), np.int64)
    for at, distances in enumerate(hamming_rows(index, queries)):
        relevant[at] = tally(distances[classes == classes[queries.places[at]]], index.bits)
        known[at], everything[at] = tally(distances[labelled], index.bits), tally(distances, index.bits)
    sums = [[precision_at(Counts(some, everything), k).sum() for some in (relevant, known)] for k in ks]
    counts = Counts(relevant, known)
    return Quality(_precisions(ks, np.array(sums)), mean_average_precision(counts)), counts


def _precisions(ks: Sequence[int], sums: Array) -> dict[int, float | None]:
    return {k: right / known if known else None for k, (right, known) in zip(ks, sums.tolist(), strict=True)}


def _ties(ascending: Array, values: Array) -> tuple[Array, Array]:
    """How many of `ascending` are below each value, and how many equal it."""
    below = np.searchsorted(ascending, values)
    return below, np.searchsorted(ascending, values, side="right") - below
