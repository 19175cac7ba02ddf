"""Measuring recall with items as queries: their true neighbours, and what a search finds of them.

Finding true neighbours takes a scan of the whole collection, so a version stores them. While little has
changed since, an update scans only the rows that are newer, and drops the neighbours that have been deleted.
"""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.search.calibration import clearance_for, measure, tune
from twindex.search.exact import ExactSearch, slabs
from twindex.search.ground_truth import (
    DEPTH,
    SPARSENESS,
    CalibrationQueries,
    centroid_distances,
    copy_floors,
    family_size,
    is_sampled,
)
from twindex.search.ivf import IvfSearcher
from twindex.search.kernels.exact import slab_of
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.rules import CALIBRATED_KS, calibrated, floors, searches_exactly
from twindex.search.snapshot import Snapshot
from twindex.store.columns import Columns, first_rows, live_rows
from twindex.store.files import Files
from twindex.store.manifest import KnownNeighbours, Manifest, RawSegment, SearchParameters
from twindex.store.reading import read_group
from twindex.store.runs import Run
from twindex.store.sampling import ItemSample
from twindex.store.writing import write_group

_CACHE_BYTES = 2 << 30  # of which only the quarter for lists is filled
_LARGEST_DENSE_K = 100
_FEWEST_MISFITS, _MOST_MISFITS = 25, 0.25  # queries, and their share, that stand for the newer items
_SPARE_NEIGHBOURS = 20  # stored beyond those that count, to take the places of deleted ones
_MOST_CHANGED = 0.02  # of the items. The stored queries do not stand for newer ones, so this bounds the error


@dataclass(frozen=True)
class RecallQueries:
    """Items as queries. The first `measuring` of them measure recall, and the others tune."""

    rows: Array  # (q,)
    vectors: Array  # (q, d)
    floors: Array  # (q,) how near their copies lie; see `copy_floors`
    measuring: int


@dataclass(frozen=True)
class TrueNeighbours:
    distances: Array  # (q, depth), ascending
    rows: Array  # (q, depth)
    sparse: "TrueNeighbours | None" = None  # of the queries that tune, among the rows that are `is_sampled`


def sampled_queries(files: Files, draft: Manifest, sample: ItemSample, tuning: bool) -> RecallQueries:
    """The sample's queries that measure recall and, for `tuning`, as many again."""
    return _queries_at(
        Snapshot(files, draft), sample.rows[: sample.queries * (2 if tuning else 1)], sample.queries
    )


def nearest_in_span(
    files: Files, draft: Manifest, queries: RecallQueries, number: int, span: slice
) -> TrueNeighbours:
    """The queries' nearest items in a span of one segment, apart from their own copies."""
    snapshot = Snapshot(files, draft)
    rows = snapshot.columns.firsts[number] + live_rows(files, draft.segments[number], span)
    tuning = slice(queries.measuring, None)
    dense = ExactSearch(snapshot, queries.vectors, DEPTH, queries.floors)
    sparse = ExactSearch(snapshot, queries.vectors[tuning], DEPTH, queries.floors[tuning])
    for slab in slabs(snapshot, rows):
        dense.offer(slab)
        if len(queries.rows[tuning]) and (picked := is_sampled(slab.rows)).any():
            sparse.offer(slab_of(snapshot.space, slab.rows[picked], slab.vectors[picked]))
    return TrueNeighbours(*dense.nearest(), TrueNeighbours(*sparse.nearest()))


def merge_neighbours(parts: list[TrueNeighbours]) -> TrueNeighbours:
    distances, rows = np.hstack([part.distances for part in parts]), np.hstack([part.rows for part in parts])
    best = np.argsort(distances, axis=1, kind="stable")[:, : parts[0].rows.shape[1]]
    sparse = [part.sparse for part in parts if part.sparse]
    return TrueNeighbours(
        np.take_along_axis(distances, best, axis=1),
        np.take_along_axis(rows, best, axis=1),
        merge_neighbours(sparse) if sparse else None,
    )


def count_variants(draft: Manifest, queries: RecallQueries, nearest: TrueNeighbours) -> int:
    return 0 if draft.settings["metric"] == "ip" else family_size(nearest.distances[: queries.measuring])


def tune_and_measure(
    files: Files, draft: Manifest, queries: RecallQueries, nearest: TrueNeighbours, variants: int, k: int
) -> tuple[SearchParameters, float, float] | None:
    """The parameters for k neighbours, tuned unless the draft has them; their recall; the share scanned.

    Only the first of CALIBRATED_KS is measured, and the others give 1 and 1. They give None if a search for
    so many is exact.
    """
    snapshot, reported = Snapshot(files, draft), k == CALIBRATED_KS[0]
    if searches_exactly(snapshot, k):
        clearance, margin = floors(k, snapshot.settings.recall)
        lists = draft.model.network.arrays["centres"].rows
        return (
            (SearchParameters(k=k, probes=lists, clearance=clearance, margin=margin), 1, 1)
            if reported
            else None
        )
    searcher = IvfSearcher(snapshot, _CACHE_BYTES)
    if draft.efforts:
        parameters = calibrated(snapshot, k)
    else:
        parameters = tune(searcher, _sample(queries, nearest, variants, k, slice(queries.measuring, None)), k)
    if not reported:
        return parameters, 1, 1
    measured = measure(searcher, _sample(queries, nearest, variants, k, slice(queries.measuring)), parameters)
    count = round(queries.measuring * min(draft.model.newcomers / draft.items, _MOST_MISFITS))
    if draft.efforts and count >= _FEWEST_MISFITS and not snapshot.settings.table.probed:
        # Items that the model never saw may fit its lists badly, and queries like them then need more.
        misfits = np.argsort(-centroid_distances(snapshot, queries.vectors[: queries.measuring], 1))[:count]
        clearance = clearance_for(searcher, _sample(queries, nearest, variants, k, misfits), parameters)
        parameters = parameters.model_copy(update={"clearance": clearance})
    return parameters, *measured


def _sample(
    queries: RecallQueries, nearest: TrueNeighbours, variants: int, k: int, span: slice | Array
) -> CalibrationQueries:
    """Those queries, each with its k nearest beyond its own variants, or a sample of those."""
    own, rows, distances = queries.rows[span, None], nearest.rows[span], nearest.distances[span]
    relatives = np.column_stack([own, rows[:, :variants]])
    if k > _LARGEST_DENSE_K:
        assert nearest.sparse
        rows, distances, k = nearest.sparse.rows, nearest.sparse.distances, k // SPARSENESS
    related = (rows[:, :, None] == relatives[:, None]).any(axis=2)
    kept = np.argsort(related, axis=1, kind="stable")[:, :k]
    rows = np.take_along_axis(np.where(related, NO_ROW, rows), kept, axis=1)
    furthest = np.where(rows == NO_ROW, -np.inf, np.take_along_axis(distances, kept, axis=1)).max(axis=1)
    return CalibrationQueries(queries.vectors[span], relatives, rows, queries.floors[span], furthest)


def can_reuse_neighbours(known: KnownNeighbours, segments: list[RawSegment]) -> bool:
    """Whether few enough items have left, come or moved since the stored neighbours were found."""
    staying = sum(segment.live_rows for segment in segments if segment.items.path in known.segments)
    newer = sum(segment.live_rows for segment in segments) - staying
    return known.items - staying + newer <= _MOST_CHANGED * known.items


def store_neighbours(
    run: Run, name: str, draft: Manifest, queries: RecallQueries, nearest: TrueNeighbours, variants: int
) -> KnownNeighbours:
    kept = slice(queries.measuring), slice(variants + CALIBRATED_KS[0] + _SPARE_NEIGHBOURS)
    arrays = {
        "queries": queries.rows[kept[0]],
        "rows": nearest.rows[kept],
        "distances": nearest.distances[kept],
    }
    return KnownNeighbours(
        group=write_group(run.files, run.data(name), arrays),
        segments={segment.items.path: segment.rows for segment in draft.segments},
        items=draft.items,
        variants=variants,
    )


def load_neighbours(
    files: Files, draft: Manifest, known: KnownNeighbours
) -> tuple[RecallQueries, TrueNeighbours]:
    """The stored queries and neighbours that are still items, under the draft's numbering of rows."""
    arrays, snapshot = read_group(files, known.group), Snapshot(files, draft)
    queries, rows = (
        _renumbered(arrays[name], known, snapshot.columns, draft) for name in ("queries", "rows")
    )
    deleted = (rows < 0) & (arrays["rows"] != NO_ROW)
    # A query that has lost more than its spare neighbours might have nearer ones than it is known to have.
    usable = (queries >= 0) & (deleted.sum(axis=1) <= _SPARE_NEIGHBOURS)
    neighbours = TrueNeighbours(
        np.where(rows < 0, np.inf, arrays["distances"])[usable], np.where(rows < 0, NO_ROW, rows)[usable]
    )
    return _queries_at(snapshot, queries[usable], int(usable.sum())), neighbours


def _queries_at(snapshot: Snapshot, rows: Array, measuring: int) -> RecallQueries:
    vectors = snapshot.vectors(rows)
    return RecallQueries(rows, vectors, copy_floors(snapshot, vectors), measuring)


def _renumbered(rows: Array, known: KnownNeighbours, columns: Columns, draft: Manifest) -> Array:
    """The draft's number for each of the stored rows, or -1 where that is no longer an item."""
    firsts = dict(
        zip((segment.items.path for segment in draft.segments), columns.firsts.tolist(), strict=True)
    )
    renumbered = np.full(rows.shape, -1)
    for (path, count), was in zip(
        known.segments.items(), first_rows(list(known.segments.values())), strict=False
    ):
        if path in firsts:
            inside = (rows >= was) & (rows < was + count)
            renumbered[inside] = rows[inside] - was + firsts[path]
    return np.where(columns.alive[renumbered], renumbered, -1)
