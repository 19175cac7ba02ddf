"""A build from end to end, in the order of the diagram in docs/architecture.md."""

from contextlib import suppress
from dataclasses import replace

from twindex.column_types import merged_types
from twindex.errors import InputError, StoreError
from twindex.images.isolation import CRASHES
from twindex.planning.by_content import PlanCounts
from twindex.planning.by_key import ComparisonCounts
from twindex.planning.unchanged import LastScan, carry_scan_over, inputs_digest, remember_scan
from twindex.sources.combined import SourceSet
from twindex.sources.listing import Problem
from twindex.stages.build import Build, Segments
from twindex.stages.compact import compact
from twindex.stages.compare import compare, find_stored
from twindex.stages.describer import choose_describer, store_descriptor
from twindex.stages.extract import Extracted, extract, select_new_rows
from twindex.stages.fingerprint import fingerprint
from twindex.stages.guards import (
    check_ids,
    check_labels,
    check_new_sources,
    check_readable,
    guard_losses,
    nothing_to_index,
)
from twindex.stages.indexing import NextVersion, index_segments
from twindex.stages.labels import count_unmatched, join_labels
from twindex.stages.metadata import join_metadata
from twindex.stages.partitions import Partitions, added_up, summaries, total_summary
from twindex.stages.plan import Plan, choose_actions
from twindex.stages.report import Compaction, Report
from twindex.stages.scan import scan
from twindex.stages.tombstones import update_old_segments
from twindex.stages.train import holds_deleted_items
from twindex.stages.upgrade import drops_reduced_cosine, remark_on_model
from twindex.store.compaction import due_after_update, due_on_demand
from twindex.store.hints import ArchiveHints
from twindex.store.manifest import Changes, Manifest
from twindex.store.verify import check_sizes
from twindex.wording import counted


def run_build(build: Build, source: SourceSet) -> Report:
    """Bring the index up to date with the source."""
    try:
        plan, rows = _plan_update(build, source)
        guard_losses(build, plan, plan.counts.changes)
    except InputError:
        build.run.discard()  # it holds nothing but the listing, which is of no use to the next run
        raise
    if resumed := plan.counts.resumed:
        build.say(f"Resuming: reusing {counted(resumed, 'item')} that an unfinished run described.")

    old_segments = update_old_segments(build, plan, rows)
    rows = select_new_rows(build, plan, rows)
    new_segments, extracted = extract(build, plan, rows)
    del rows  # so that Dask can free them
    guard_losses(build, plan, extracted.changes, extracted.lost)  # files may have proved to be no images
    segments = Segments.of(
        build.executor.submit("segments-all", list, old_segments + new_segments), build.executor
    )
    report = _report(build, plan, extracted)

    if extracted.changes != Changes() or plan.counts.annotated or _has_new_settings(build, plan):
        segments = compact(build, segments, due_after_update(segments.records))
        descriptor = store_descriptor(build, plan.describer)
        contents = segments, extracted.changes, plan.columns, plan.counts.annotated
        version = NextVersion(source.recorded, plan.describer.kind, descriptor, *contents)
        manifest, trained = index_segments(build, version)  # train, encode, write the lists, calibrate
        _publish(build, manifest)
        report = replace(
            report, version=manifest.version, recall=manifest.recall, published=True, trained=trained
        )
    else:
        build.run.discard()
        if build.old is None:
            raise nothing_to_index(plan.found, report.skipped)
        manifest = build.old
        check_sizes(build.files, manifest)  # "no change" must not be said of an index that has lost files

    _leave_hints(build, plan, extracted, manifest, report.skipped)
    check_readable(plan, extracted.unreadable, report)
    return report


def _plan_update(build: Build, source: SourceSet) -> tuple[Plan, Partitions]:
    """The stages from scan to plan, and the PLAN's rows.

    Each stage's tables replace the last in `rows` before the driver waits, so Dask frees those once used.
    """
    found, rows = scan(build, source)
    check_new_sources(build, found)
    if not found.items and not build.old:
        raise nothing_to_index(found, found.refused + found.unreadable)
    if build.label_groups is not None and found.items:
        rows = join_labels(build, found, rows, build.label_groups)
        found.unmatched_labels = count_unmatched(build, found, rows)
    if build.metadata_groups is not None and found.items:
        rows = join_metadata(build, found, rows, build.metadata_groups)
    describer = choose_describer(build, found, rows)
    remark_on_model(build, describer.descriptor)

    stored = find_stored(build, source, describer.kind)
    rows, unchanged = compare(build, found, rows, stored)
    compared = ComparisonCounts(**added_up(unchanged + summaries(build.executor, "compare", rows)))
    found.refused += map(Problem._make, compared.repeats)
    if found.items:
        check_labels(build, found, compared)

    unreadable: list[Problem] = []
    # With nothing stored to look up, extraction takes the hashes.
    if compared.unhashed and stored.rows.arrays:
        step = describer.batch_rows(compared.unhashed)
        rows, unreadable = fingerprint(build, found, rows, compared.unhashed, step)

    rows = choose_actions(build, source, rows, compared.differences, stored)
    summary = total_summary(build.executor, "plan", rows)
    unreadable += map(Problem._make, summary.pop("zeroed"))
    counts, columns = PlanCounts(**summary), found.columns
    if build.old and (counts.hidden or unreadable or not found.items):  # those items keep their values
        columns = merged_types([columns, build.old.columns])
    plan = Plan(found, describer, stored, compared, counts, unreadable, columns)
    check_ids(build, plan)
    return plan, rows


def preview_build(build: Build, source: SourceSet) -> Report:
    """What `run_build` would do if every item were good. Nothing is written."""
    plan, _ = _plan_update(build, source)
    try:
        guard_losses(build, plan, plan.counts.changes)
    except InputError as error:
        build.say(f"A real run would be refused: {error}.")
    expected = Extracted(plan.counts.changes, items=plan.counts.to_extract)
    return replace(_report(build, plan, expected), dry_run=True)


def run_compaction(build: Build) -> Compaction:
    """Publish the current version's items again, in as few segments as possible and with no deleted rows."""
    old, records = build.old, build.old_segments
    assert old
    due, reason = due_on_demand(records), None
    if holds_deleted_items(old) and old.items:
        reason = "the model may hold the vector of a deleted item"
    elif holds_deleted_items(old):
        build.say(
            "No item is left to train on, and the model may hold deleted items' vectors. "
            "To erase those too, delete the index."
        )
    if not (due or reason):
        carry_scan_over(build.files, old, old)  # which erases the names of skipped files
        return Compaction(old.version, old.items, len(records), 0, published=False, trained=False)
    segments = compact(build, Segments(records, build.executor.share("compact-segments", records)), due)
    version = NextVersion(old.source, old.feature_kind, old.descriptor, segments, Changes(), old.columns)
    manifest, trained = index_segments(build, version, reason)
    _publish(build, manifest)
    carry_scan_over(build.files, old, manifest)
    dropped = sum(segment.rows for segment in records) - old.items
    return Compaction(manifest.version, manifest.items, len(manifest.segments), dropped, True, trained)


def _has_new_settings(build: Build, plan: Plan) -> bool:
    """Whether an update needs a new version even if no item has changed."""
    if drops_reduced_cosine(build) or (build.old and build.old.columns != plan.columns):
        return True
    old, new = build.old, (plan.found.source.recorded, plan.describer.kind, build.settings)
    return old is not None and (old.source, old.feature_kind, build.old_settings) != new


def _publish(build: Build, manifest: Manifest) -> None:
    with build.executor.stage("publish"):
        build.run.publish(manifest)


def _leave_hints(
    build: Build, plan: Plan, extracted: Extracted, manifest: Manifest, skipped: list[Problem]
) -> None:
    """Tell the next run what it need not look at again."""
    found = plan.found
    with suppress(StoreError):
        build.files.delete(plan.stored.receipts)
    ArchiveHints(build.files).keep_only(found.archives)
    # A broken file stays broken until its stamp changes. A disk or a lack of memory may be better next time.
    unreadable = found.unreadable or plan.unreadable or extracted.unreadable
    if found.stamp_sum is not None and not unreadable and all(reason != CRASHES for _, reason in skipped):
        inputs = inputs_digest(found.source, build.settings, build.labels_stamp)
        last = LastScan(inputs, found.stamp_sum, found.unmatched_labels, found.remarks, skipped)
        remember_scan(build.files, manifest, last)


def _report(build: Build, plan: Plan, extracted: Extracted) -> Report:
    before, changes, found = Report.of(build.old, build.executor.stages), extracted.changes, plan.found
    changes += Changes(changed=plan.counts.annotated)
    return replace(
        before,
        items=before.items + changes.added - changes.removed,
        **changes.model_dump(),
        extracted=extracted.items,
        resumed=plan.counts.resumed,
        skipped=sorted([*found.refused, *found.unreadable, *plan.unreadable, *extracted.problems]),
        unmatched_labels=found.unmatched_labels,
    )
