"""Calibrate: tune how many lists a search probes and how many items it re-ranks, and measure its recall.

Both need the true neighbours of some items that stand in for queries, and finding those takes a scan of the
whole collection. So a version stores them. While little has changed since, an update scans only the rows
that are newer, and drops the neighbours that have been deleted.
"""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.search.snapshot import Snapshot
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.sample import ItemSample
from twindex.store.columns import Columns, first_rows, live_rows
from twindex.store.files import Files
from twindex.store.manifest import KnownNeighbours, Manifest, RawSegment, SearchParameters
from twindex.store.reading import read_group
from twindex.store.runs import Run
from twindex.store.writing import write_group

_TUNED_KS = (10, 30, 100)  # the recall of the first is reported
_SCAN_ROWS = 131_072
_CACHE_BYTES = 512 << 20
_SPARE_NEIGHBOURS = 20  # stored beyond those that count, to take the places of deleted ones
_MOST_CHANGED = 0.02  # of the items. The stored queries do not stand for newer ones, so this bounds the error


@dataclass(frozen=True)
class _Queries:
    """Items as queries. The first `measuring` of them measure recall, and the others tune."""

    rows: Array  # (q,)
    vectors: Array  # (q, d)
    floors: tuple[Array, Array]  # how near their copies lie; see `copy_floors`
    measuring: int


@dataclass(frozen=True)
class _Neighbours:
    distances: Array  # (q, depth), ascending
    rows: Array  # (q, depth)


def can_reuse_neighbours(known: KnownNeighbours | None, segments: list[RawSegment]) -> bool:
    """Whether few enough items have left, come or moved since the stored neighbours were found."""
    if known is None:
        return False
    staying = sum(segment.live_rows for segment in segments if segment.items.path in known.segments)
    newer = sum(segment.live_rows for segment in segments) - staying
    return known.items - staying + newer <= _MOST_CHANGED * known.items


def calibrate(
    build: Build, records: list[RawSegment], draft: Pending, sample: Pending, tune: bool, name: str
) -> Pending:
    """The `draft` manifest with its recall, from queries out of `sample`. With `tune`, the search is tuned first."""
    executor = build.executor
    queries = executor.submit("calibrate-queries", _sampled_queries, build.files, draft, sample, tune)
    nearest = _scan(build, records, range(len(records)), draft, queries, [])
    variants = executor.submit("calibrate-variants", _count_variants, queries, nearest)
    known = executor.submit("calibrate-store", _store, build.run, name, draft, queries, nearest, variants)
    # The largest k is the longest task, so it goes first.
    results = [
        executor.submit("calibrate-probe", _probe, build.files, draft, queries, nearest, variants, k)
        for k in (_TUNED_KS[::-1] if tune else _TUNED_KS[:1])
    ]
    return executor.submit("calibrate-finish", _calibrated, draft, results[::-1], known)


def recheck_recall(
    build: Build, records: list[RawSegment], draft: Pending, known: KnownNeighbours
) -> Pending:
    """The `draft` manifest with its recall, from the stored queries, at the cost of the newer rows."""
    executor = build.executor
    stored = executor.submit("calibrate-load", _load, build.files, draft, known)
    queries, earlier = (executor.submit("calibrate-stored", tuple.__getitem__, stored, at) for at in range(2))
    newer = [number for number, segment in enumerate(records) if segment.items.path not in known.segments]
    nearest = _scan(build, records, newer, draft, queries, [earlier])
    result = executor.submit(
        "calibrate-probe", _probe, build.files, draft, queries, nearest, known.variants, _TUNED_KS[0]
    )
    return executor.submit("calibrate-finish", _calibrated, draft, [result], known)


def _scan(
    build: Build,
    records: list[RawSegment],
    numbers: range | list[int],
    draft: Pending,
    queries: Pending,
    found: list[Pending],
) -> Pending:
    """The queries' `_Neighbours` among the items of those segments and among those already `found`."""
    step = min(_SCAN_ROWS, max(8192, -(-sum(records[number].rows for number in numbers) // 2)))
    parts = [
        build.executor.submit("calibrate-scan", _nearest, build.files, draft, queries, number, span)
        for number, span in batches.segment_spans(records, step)
        if number in numbers
    ]
    return batches.merge_in_tree(build.executor, "calibrate-merge", _merged, found + parts)


def _queries_at(snapshot: Snapshot, rows: Array, measuring: int) -> _Queries:
    from twindex.search.ground_truth import copy_floors

    vectors = snapshot.vectors(rows)
    return _Queries(rows, vectors, copy_floors(snapshot, vectors), measuring)


def _sampled_queries(files: Files, draft: Manifest, sample: ItemSample, tune: bool) -> _Queries:
    return _queries_at(
        Snapshot(files, draft), sample.rows[: sample.queries * (2 if tune else 1)], sample.queries
    )


def _nearest(files: Files, draft: Manifest, queries: _Queries, number: int, span: slice) -> _Neighbours:
    from twindex.search.exact import exact_search
    from twindex.search.ground_truth import DEPTH

    snapshot = Snapshot(files, draft)
    rows = snapshot.columns.firsts[number] + live_rows(files, draft.segments[number], span)
    return _Neighbours(*exact_search(snapshot, queries.vectors, DEPTH, rows, queries.floors[1]))


def _merged(parts: list[_Neighbours]) -> _Neighbours:
    distances, rows = np.hstack([part.distances for part in parts]), np.hstack([part.rows for part in parts])
    best = np.argsort(distances, axis=1, kind="stable")[:, : parts[0].rows.shape[1]]
    return _Neighbours(np.take_along_axis(distances, best, axis=1), np.take_along_axis(rows, best, axis=1))


def _count_variants(queries: _Queries, nearest: _Neighbours) -> int:
    from twindex.search.ground_truth import family_size

    return family_size(nearest.distances[: queries.measuring])


def _probe(
    files: Files, draft: Manifest, queries: _Queries, nearest: _Neighbours, variants: int, k: int
) -> tuple[SearchParameters, float, float]:
    """The parameters for k neighbours, tuned unless the draft has them; their recall; and the share scanned."""
    from twindex.search.calibration import measure, tune
    from twindex.search.ground_truth import CalibrationQueries
    from twindex.search.ivf import IvfSearcher
    from twindex.search.lists import ListReader

    def part(span: slice) -> CalibrationQueries:
        relatives = np.column_stack([queries.rows[span], nearest.rows[span, :variants]])
        neighbours = nearest.rows[span, variants : variants + k]
        return CalibrationQueries(queries.vectors[span], relatives, neighbours, queries.floors[0][span])

    snapshot = Snapshot(files, draft)
    searcher = IvfSearcher(snapshot, ListReader(snapshot, _CACHE_BYTES))
    parameters = next((each for each in draft.efforts if each.k == k), None)
    parameters = parameters or tune(searcher, part(slice(queries.measuring, None)), k)
    return parameters, *measure(searcher, part(slice(queries.measuring)), parameters)


def _calibrated(
    draft: Manifest, results: list[tuple[SearchParameters, float, float]], known: KnownNeighbours
) -> Manifest:
    _, recall, scanned = results[0]
    efforts = draft.efforts or [parameters for parameters, _, _ in results]
    return draft.model_copy(
        update={"efforts": efforts, "recall": recall, "scanned": scanned, "neighbours": known}
    )


def _store(
    run: Run, name: str, draft: Manifest, queries: _Queries, nearest: _Neighbours, variants: int
) -> KnownNeighbours:
    kept = slice(queries.measuring), slice(variants + _TUNED_KS[0] + _SPARE_NEIGHBOURS)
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


def _load(files: Files, draft: Manifest, known: KnownNeighbours) -> tuple[_Queries, _Neighbours]:
    """The stored queries and neighbours that are still items, under the draft's numbering of rows."""
    from twindex.search.kernels.nearest import NO_ROW

    arrays, snapshot = read_group(files, known.group), Snapshot(files, draft)
    queries, rows = (
        _renumbered(arrays[name], known, snapshot.columns, draft) for name in ("queries", "rows")
    )
    deleted = (rows < 0) & (arrays["rows"] != NO_ROW)
    # A query that has lost more than its spare neighbours might have nearer ones than it is known to have.
    usable = (queries >= 0) & (deleted.sum(axis=1) <= _SPARE_NEIGHBOURS)
    neighbours = _Neighbours(
        np.where(rows < 0, np.inf, arrays["distances"])[usable], np.where(rows < 0, NO_ROW, rows)[usable]
    )
    return _queries_at(snapshot, queries[usable], int(usable.sum())), neighbours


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
