"""Calibrate: tune how many lists a search probes and how many items it re-ranks, and measure recall."""

from twindex.numerics.tasks import Pending
from twindex.search import recall
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.store.manifest import KnownNeighbours, Manifest, RawSegment, SearchParameters

_SCAN_ROWS = 131_072


def calibrate(
    build: Build, records: list[RawSegment], draft: Pending, sample: Pending, tune: bool, name: str
) -> Pending:
    """The `draft` manifest with its recall, from a scan of all items. With `tune`, tune the search first."""
    executor = build.executor
    queries = executor.submit("calibrate-queries", recall.sampled_queries, build.files, draft, sample, tune)
    nearest = _scan(build, records, range(len(records)), draft, queries, [])
    variants = executor.submit("calibrate-variants", recall.count_variants, queries, nearest)
    known = executor.submit(
        "calibrate-store", recall.store_neighbours, build.run, name, draft, queries, nearest, variants
    )
    # The largest k is the longest task, so it goes first.
    results = [
        executor.submit(
            "calibrate-probe", recall.tune_and_measure, build.files, draft, queries, nearest, variants, k
        )
        for k in (recall.TUNED_KS[::-1] if tune else recall.TUNED_KS[:1])
    ]
    return executor.submit("calibrate-finish", _calibrated, draft, results[::-1], known)


def recheck_recall(
    build: Build, records: list[RawSegment], draft: Pending, known: KnownNeighbours
) -> Pending:
    """The `draft` manifest with its recall, from the stored queries, at the cost of the newer rows."""
    executor = build.executor
    stored = executor.submit("calibrate-load", recall.load_neighbours, build.files, draft, known)
    queries, earlier = (executor.submit("calibrate-stored", tuple.__getitem__, stored, at) for at in range(2))
    newer = [number for number, segment in enumerate(records) if segment.items.path not in known.segments]
    nearest = _scan(build, records, newer, draft, queries, [earlier])
    result = executor.submit(
        "calibrate-probe",
        recall.tune_and_measure,
        build.files,
        draft,
        queries,
        nearest,
        known.variants,
        recall.TUNED_KS[0],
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
    """The queries' `TrueNeighbours` among the items of those segments and among those already `found`."""
    step = min(_SCAN_ROWS, max(8192, -(-sum(records[number].rows for number in numbers) // 2)))
    parts = [
        build.executor.submit(
            "calibrate-scan", recall.nearest_in_span, build.files, draft, queries, number, span
        )
        for number, span in batches.segment_spans(records, step)
        if number in numbers
    ]
    return batches.merge_in_tree(build.executor, "calibrate-merge", recall.merge_neighbours, found + parts)


def _calibrated(
    draft: Manifest, results: list[tuple[SearchParameters, float, float]], known: KnownNeighbours
) -> Manifest:
    _, measured, scanned = results[0]
    tuned = {"efforts": [parameters for parameters, _, _ in results], "tuned_recall": measured}
    fields = {"recall": measured, "scanned": scanned, "neighbours": known}
    return draft.model_copy(update=fields if draft.efforts else fields | tuned)
