"""A build from end to end, in the order of the diagram in docs/architecture.md."""

from contextlib import suppress
from dataclasses import replace

from twindex.errors import InputError, StoreError
from twindex.planning.unchanged import LastScan, carry_scan_over, inputs_digest, remember_scan, version_digest
from twindex.sources import Source
from twindex.stages.build import Build, Segments
from twindex.stages.compact import compact
from twindex.stages.compare import compare
from twindex.stages.describer import Describer, choose_describer, store_descriptor
from twindex.stages.extract import Extracted, extract
from twindex.stages.fingerprint import fingerprint
from twindex.stages.guards import check_labels, check_readable, guard_losses, nothing_to_index
from twindex.stages.indexing import NextVersion, index_segments
from twindex.stages.labels import join_labels
from twindex.stages.plan import Plan, make_plan
from twindex.stages.report import Compaction, Report, unchanged_report
from twindex.stages.scan import Scan, scan
from twindex.stages.tombstones import update_old_segments
from twindex.stages.train import holds_deleted_items
from twindex.stages.upgrade import drops_reduced_cosine, remark_on_model
from twindex.store.compaction import due_after_update, due_on_demand
from twindex.store.hints import ArchiveHints
from twindex.store.manifest import Changes, Manifest
from twindex.store.verify import check_sizes
from twindex.wording import counted


def run_build(build: Build, source: Source) -> Report:
    """Bring the index up to date with the source."""
    try:
        found, describer, plan = _plan_update(build, source)
        guard_losses(build, source.location, plan, plan.counts.changes)
    except InputError:
        build.run.discard()  # it holds nothing but the listing, which is of no use to the next run
        raise
    if plan.counts.resumed:
        build.say(
            f"Resuming: reusing {counted(plan.counts.resumed, 'item')} that an unfinished run described."
        )

    old_segments = update_old_segments(build, plan)
    new_segments, extracted = extract(build, found, plan, describer)
    guard_losses(build, source.location, plan, extracted.changes)  # files may have proved to be no images
    segments = Segments.of(
        build.executor.submit("segments-all", list, old_segments + new_segments), build.executor
    )
    report = _report(build, found, plan, extracted)

    if extracted.changes != Changes() or _has_new_settings(build, source, describer):
        segments = compact(build, segments, due_after_update(segments.records))
        descriptor = store_descriptor(build, describer)
        version = NextVersion(source.location, describer.kind, descriptor, segments, extracted.changes)
        manifest, trained = index_segments(build, version)  # train, encode, write the lists, calibrate
        _publish(build, manifest)
        report = replace(
            report, version=manifest.version, recall=manifest.recall, published=True, trained=trained
        )
    else:
        build.run.discard()
        if build.old is None:
            raise nothing_to_index(found, report.skipped)
        manifest = build.old
        check_sizes(build.files, manifest)  # "no change" must not be said of an index that has lost files

    _leave_hints(build, found, plan, manifest, complete=not report.skipped)
    check_readable(found, plan, extracted.unreadable, report)
    return report


def _plan_update(build: Build, source: Source) -> tuple[Scan, Describer, Plan]:
    found = scan(build, source)
    if not found.items and not build.old:
        raise nothing_to_index(found, found.refused + found.unreadable)
    if build.label_file and found.items:
        found = join_labels(build, found, build.label_file, source.root)
    describer = choose_describer(build, source, found)
    remark_on_model(build, describer.descriptor)
    comparison = compare(build, found, describer)
    if found.items:
        check_labels(build, found, comparison.counts)
    comparison = fingerprint(build, found, comparison, describer)
    return found, describer, make_plan(build, comparison, source)


def preview_build(build: Build, source: Source) -> Report:
    """What `run_build` would do if every item were good. Nothing is written."""
    found, _, plan = _plan_update(build, source)
    try:
        guard_losses(build, source.location, plan, plan.counts.changes)
    except InputError as error:
        build.say(f"A real run would be refused: {error}.")
    expected = Extracted(plan.counts.changes, items=plan.counts.to_extract)
    return replace(_report(build, found, plan, expected), dry_run=True)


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
        return Compaction(old.version, old.items, len(records), 0, published=False, trained=False)
    segments = compact(build, Segments(records, build.executor.share("compact-segments", records)), due)
    version = NextVersion(old.source, old.feature_kind, old.descriptor, segments, Changes())
    manifest, trained = index_segments(build, version, reason)
    _publish(build, manifest)
    carry_scan_over(build.files, old, manifest)
    dropped = sum(segment.rows for segment in records) - old.items
    return Compaction(manifest.version, manifest.items, len(manifest.segments), dropped, True, trained)


def _has_new_settings(build: Build, source: Source, describer: Describer) -> bool:
    """Whether an update needs a new version even if no item has changed."""
    if drops_reduced_cosine(build):
        return True
    old, new = build.old, (source.location, describer.kind, build.settings)
    return old is not None and (old.source, old.feature_kind, build.old_settings) != new


def _publish(build: Build, manifest: Manifest) -> None:
    with build.executor.stage("publish"):
        build.run.publish(manifest)


def _leave_hints(build: Build, found: Scan, plan: Plan, manifest: Manifest, complete: bool) -> None:
    """Tell the next run what it need not look at again. `complete` means that no item was skipped."""
    with suppress(StoreError):
        build.files.delete(plan.comparison.receipts)
    ArchiveHints(build.files).keep_only(found.archives)
    if complete and found.stamp_sum is not None:
        inputs = inputs_digest(
            found.location, build.settings, build.label_file.stamp if build.label_file else 0
        )
        last = LastScan(
            version_digest(manifest), inputs, found.stamp_sum, found.unmatched_labels, found.remarks
        )
        remember_scan(build.files, last)


def _report(build: Build, found: Scan, plan: Plan, extracted: Extracted) -> Report:
    before, changes = unchanged_report(build.old, build.executor.stages), extracted.changes
    return replace(
        before,
        items=before.items + changes.added - changes.removed,
        **changes.model_dump(),
        extracted=extracted.items,
        resumed=plan.counts.resumed,
        skipped=sorted([*found.refused, *found.unreadable, *plan.comparison.unreadable, *extracted.problems]),
        unmatched_labels=found.unmatched_labels,
    )
