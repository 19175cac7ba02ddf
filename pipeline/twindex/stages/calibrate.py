"""Calibrate: tune the rule by which a query stops probing and re-ranking, and measure recall."""

from twindex.numerics.tasks import Pending
from twindex.search import recall
from twindex.search.rules import CALIBRATED_KS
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
    variants = executor.submit("calibrate-variants", recall.count_variants, draft, queries, nearest)
    known = executor.submit(
        "calibrate-store", recall.store_neighbours, build.run, name, draft, queries, nearest, variants
    )
    results = [
        executor.submit(
            "calibrate-probe", recall.tune_and_measure, build.files, draft, queries, nearest, variants, k
        )
        for k in (CALIBRATED_KS if tune else CALIBRATED_KS[:1])
    ]
    return executor.submit("calibrate-finish", _calibrated, draft, results, known)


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
        CALIBRATED_KS[0],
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
    draft: Manifest, results: list[tuple[SearchParameters, float, float] | None], known: KnownNeighbours
) -> Manifest:
    assert results[0]
    measured, scanned = map(float, results[0][1:])
    efforts = [result[0] for result in results if result]
    fields: dict[str, object] = {"recall": measured, "scanned": scanned, "neighbours": known}
    if not draft.efforts:
        fields |= {"efforts": efforts, "tuned_recall": measured, "tuned_scanned": scanned}
    elif (rise := (efforts[0].clearance or 0) - (draft.efforts[0].clearance or 0)) > 0:
        # An update tries only the first k, and what that has come to need is added for all.
        fields["efforts"] = [
            each.model_copy(update={"clearance": round((each.clearance or 0) + rise, 3)})
            for each in draft.efforts
        ]
    return draft.model_copy(update=fields)
