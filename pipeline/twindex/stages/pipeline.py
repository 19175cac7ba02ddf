"""A build from end to end. `run_build` follows the diagram in docs/architecture.md, a line for each stage."""

from contextlib import suppress
from dataclasses import replace

from twindex.errors import InputError, StoreError
from twindex.planning.unchanged import LastScan, inputs_digest, remember_scan
from twindex.sources import Source
from twindex.sources.listing import Problem
from twindex.stages.build import Build, Segments
from twindex.stages.compact import compact
from twindex.stages.describer import Describer, choose_describer, store_descriptor
from twindex.stages.extract import Extraction, extract
from twindex.stages.guards import check_labels, guard_losses
from twindex.stages.indexing import NextVersion, index_segments
from twindex.stages.labels import join_labels
from twindex.stages.plan import Plan, make_plan
from twindex.stages.report import Compaction, Report, UnreadableError, unchanged_report
from twindex.stages.scan import Scan, scan
from twindex.stages.tombstones import update_old_segments
from twindex.stages.train import holds_deleted_items
from twindex.stages.upgrade import drops_reduced_cosine, remark_on_model
from twindex.store.compaction import due_after_update, due_on_demand
from twindex.store.hints import ArchiveHints
from twindex.store.manifest import Changes, Manifest
from twindex.store.verify import check_sizes

_MOST_UNREADABLE = 0.25


def run_build(build: Build, source: Source, allow_removals: bool) -> Report:
    """Bring the index up to date with the source."""
    try:
        found, describer, plan = _scan_and_plan(build, source)
        if not allow_removals:
            guard_losses(build, source.location, plan.changes, plan.comparison)
    except InputError:
        build.run.discard()  # it holds nothing but the listing, which is of no use to the next run
        raise
    if plan.resumed:
        build.say(f"Resuming: reusing {plan.resumed:,} items that an unfinished run described.")

    extraction = extract(build, found, plan, describer)
    if not allow_removals:  # again, as files that turned out to be no images count as removed
        guard_losses(build, source.location, extraction.changes, plan.comparison)
    old_segments = update_old_segments(build, plan)
    segments = Segments.of(
        build.executor.submit("extract-segments", list, old_segments + extraction.segments), build.executor
    )
    report = _report(build, found, plan, extraction)

    if _has_news(build, source, describer, extraction.changes):
        segments = compact(build, segments, due_after_update(segments.records))
        version = NextVersion(
            source.location, describer.kind, store_descriptor(build, describer), segments, extraction.changes
        )
        manifest, trained = index_segments(build, version)
        _publish(build, manifest)
        report = replace(
            report, version=manifest.version, recall=manifest.recall, published=True, trained=trained
        )
    else:
        build.run.discard()
        if build.old is None:
            raise _nothing_to_index(source, found, report.skipped)
        manifest = build.old
        check_sizes(build.files, manifest)  # "no change" must not be said of an index that has lost files

    with suppress(StoreError):
        build.files.delete(plan.receipts)
    ArchiveHints(build.files).keep_only(found.archives)
    if found.stamp_sum is not None and not report.skipped:
        inputs = inputs_digest(
            source, manifest, build.settings, build.label_file.stamp if build.label_file else 0
        )
        remember_scan(build.files, LastScan(inputs, found.stamp_sum, found.unmatched_labels, found.remarks))
    _check_readable(source, found, plan, extraction, report)
    return report


def preview_build(build: Build, source: Source, allow_removals: bool) -> Report:
    """What `run_build` would do, as far as that can be told without decoding. Nothing is written."""
    found, _, plan = _scan_and_plan(build, source)
    try:
        if not allow_removals:
            guard_losses(build, source.location, plan.changes, plan.comparison)
    except InputError as error:
        build.say(f"A real run would be refused: {error}.")
    expected = Extraction([], plan.changes, [], 0, plan.to_extract)
    return replace(_report(build, found, plan, expected), dry_run=True)


def run_compaction(build: Build) -> Compaction:
    """Publish the current version's items again, in as few segments as possible and with no deleted rows."""
    old, records = build.old, build.old_segments
    assert old
    due = due_on_demand(records)
    reason = "the model may hold the vector of a deleted item" if holds_deleted_items(old) else None
    if not (due or reason):
        return Compaction(old.version, old.items, len(records), 0, published=False, trained=False)
    segments = compact(build, Segments(records, build.executor.share("compact-segments", records)), due)
    version = NextVersion(old.source, old.feature_kind, old.descriptor, segments, Changes())
    manifest, trained = index_segments(build, version, reason)
    _publish(build, manifest)
    dropped = sum(segment.rows for segment in records) - old.items
    return Compaction(manifest.version, manifest.items, len(manifest.segments), dropped, True, trained)


def _scan_and_plan(build: Build, source: Source) -> tuple[Scan, Describer, Plan]:
    found = scan(build, source)
    if not found.items and not build.old:
        raise _nothing_to_index(source, found, found.refused + found.unreadable)
    if build.label_file and found.items:
        join_labels(build, found, build.label_file, source.root)
    describer = choose_describer(build, source, found)
    remark_on_model(build, describer.descriptor)
    plan = make_plan(build, found, describer)
    if found.items:
        check_labels(build, source.location, plan.comparison)
    return found, describer, plan


def _has_news(build: Build, source: Source, describer: Describer, changes: Changes) -> bool:
    if changes != Changes() or (old := build.old) is None:
        return changes != Changes()
    return drops_reduced_cosine(build) or (old.source, old.feature_kind, build.old_settings) != (
        source.location,
        describer.kind,
        build.settings,
    )


def _publish(build: Build, manifest: Manifest) -> None:
    with build.executor.stage("publish"):
        build.run.publish(manifest)


def _report(build: Build, found: Scan, plan: Plan, extraction: Extraction) -> Report:
    before, changes = unchanged_report(build.old, build.executor.stages), extraction.changes
    return replace(
        before,
        items=before.items + changes.added - changes.removed,
        **changes.model_dump(),
        extracted=extraction.extracted,
        resumed=plan.resumed,
        skipped=sorted([*found.refused, *found.unreadable, *plan.unreadable, *extraction.problems]),
        unmatched_labels=found.unmatched_labels,
    )


def _check_readable(source: Source, found: Scan, plan: Plan, extraction: Extraction, report: Report) -> None:
    """A folder that could not be listed counts as the items that the index has in it."""
    unlisted = max(plan.hidden, len(found.unreadable))
    unreadable, total = unlisted + len(plan.unreadable) + extraction.unreadable, unlisted + found.items
    if unreadable > _MOST_UNREADABLE * total:
        raise UnreadableError(
            f"{unreadable:,} of {total:,} items could not be read; check the permissions and the disk of "
            f"{source.location}. Those that were indexed before are kept, and the next run tries them again",
            report,
        )


def _nothing_to_index(source: Source, found: Scan, problems: list[Problem]) -> InputError:
    if not problems:
        message = f"{source.location} holds no images or feature rows, so there is nothing to index"
    else:
        key, reason = problems[0]
        message = (
            f"nothing in {source.location} can be indexed: all {len(problems):,} items were skipped. "
            f"The first is {key}: {reason}"
        )
    return InputError(" ".join([f"{message}.", *found.remarks]).rstrip("."))
