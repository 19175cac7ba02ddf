"""Measuring recall with items as queries: their true neighbours, and what a search finds of them.

Finding true neighbours takes a scan of the whole collection, so a version stores them. While little has
changed since, an update scans only the rows that are newer, and drops the neighbours that have been deleted.
"""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.search.calibration import measure, tune
from twindex.search.exact import exact_search
from twindex.search.ground_truth import DEPTH, CalibrationQueries, copy_floors, family_size
from twindex.search.ivf import IvfSearcher
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.lists import ListReader
from twindex.search.snapshot import Snapshot
from twindex.store.columns import Columns, first_rows, live_rows
from twindex.store.files import Files
from twindex.store.manifest import KnownNeighbours, Manifest, RawSegment, SearchParameters
from twindex.store.reading import read_group
from twindex.store.runs import Run
from twindex.store.sampling import ItemSample
from twindex.store.writing import write_group

TUNED_KS = (10, 30, 100)  # the recall of the first is reported
_CACHE_BYTES = 512 << 20
_SPARE_NEIGHBOURS = 20  # stored beyond those that count, to take the places of deleted ones
_MOST_CHANGED = 0.02  # of the items. The stored queries do not stand for newer ones, so this bounds the error


@dataclass(frozen=True)
class RecallQueries:
    """Items as queries. The first `measuring` of them measure recall, and the others tune."""

    rows: Array  # (q,)
    vectors: Array  # (q, d)
    floors: tuple[Array, Array]  # how near their copies lie; see `copy_floors`
    measuring: int


@dataclass(frozen=True)
class TrueNeighbours:
    distances: Array  # (q, depth), ascending
    rows: Array  # (q, depth)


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
    return TrueNeighbours(*exact_search(snapshot, queries.vectors, DEPTH, rows, queries.floors[1]))


def merge_neighbours(parts: list[TrueNeighbours]) -> TrueNeighbours:
    distances, rows = np.hstack([part.distances for part in parts]), np.hstack([part.rows for part in parts])
    best = np.argsort(distances, axis=1, kind="stable")[:, : parts[0].rows.shape[1]]
    return TrueNeighbours(np.take_along_axis(distances, best, axis=1), np.take_along_axis(rows, best, axis=1))


def count_variants(queries: RecallQueries, nearest: TrueNeighbours) -> int:
    return family_size(nearest.distances[: queries.measuring])


def tune_and_measure(
    files: Files, draft: Manifest, queries: RecallQueries, nearest: TrueNeighbours, variants: int, k: int
) -> tuple[SearchParameters, float, float]:
    """The parameters for k neighbours, tuned unless the draft has them; their recall; the share scanned."""

    def part(span: slice) -> CalibrationQueries:
        relatives = np.column_stack([queries.rows[span], nearest.rows[span, :variants]])
        neighbours = nearest.rows[span, variants : variants + k]
        return CalibrationQueries(queries.vectors[span], relatives, neighbours, queries.floors[0][span])

    snapshot = Snapshot(files, draft)
    searcher = IvfSearcher(snapshot, ListReader(snapshot, _CACHE_BYTES))
    parameters = next((each for each in draft.efforts if each.k == k), None)
    parameters = parameters or tune(searcher, part(slice(queries.measuring, None)), k)
    return parameters, *measure(searcher, part(slice(queries.measuring)), parameters)


def can_reuse_neighbours(known: KnownNeighbours, segments: list[RawSegment]) -> bool:
    """Whether few enough items have left, come or moved since the stored neighbours were found."""
    staying = sum(segment.live_rows for segment in segments if segment.items.path in known.segments)
    newer = sum(segment.live_rows for segment in segments) - staying
    return known.items - staying + newer <= _MOST_CHANGED * known.items


def store_neighbours(
    run: Run, name: str, draft: Manifest, queries: RecallQueries, nearest: TrueNeighbours, variants: int
) -> KnownNeighbours:
    kept = slice(queries.measuring), slice(variants + TUNED_KS[0] + _SPARE_NEIGHBOURS)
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
