"""A build from end to end: scan, compare, extract, train, encode, build the table, calibrate, publish."""

from contextlib import suppress
from dataclasses import replace

from twindex.cluster.workers import Workers
from twindex.errors import InputError, StoreError
from twindex.settings.method import MethodSettings
from twindex.sources import Source
from twindex.stages.extract import Extraction, extract
from twindex.stages.finish import Draft, finish
from twindex.stages.intake import NOTHING, Survey, next_intakes, nothing_to_index, survey
from twindex.stages.plan import guard_removals
from twindex.stages.report import Report, UnreadableError
from twindex.stages.scan import Archives, scan
from twindex.stages.stock import NONE
from twindex.store.files import Files
from twindex.store.local import LocalFiles
from twindex.store.manifest import Changes, Manifest
from twindex.store.runs import start_run
from twindex.store.verify import check_sizes
from twindex.store.versions import collected

_MOST_UNREADABLE = 0.25


def run_build(
    workers: Workers,
    source: Source,
    files: Files,
    old: Manifest | None,
    settings: MethodSettings,
    allow_removals: bool,
    dry_run: bool,
) -> Report:
    """Bring the index up to date from `old`, its current version."""
    archives = Archives(workers, files)
    listing = scan(workers, source, settings, archives)
    if not listing.keys and not old:
        raise nothing_to_index(source, listing.refused + listing.unreadable, listing.left_out)

    def guard(changes: Changes) -> None:
        if old and not allow_removals:
            guard_removals(changes, old.items, source.location)

    if dry_run:
        seen = survey(workers, source, listing, settings, files, old)
        try:
            guard(seen.changes())
        except InputError as error:
            workers.progress.say(f"A real run would be refused: {error}.")
        return replace(
            _report(workers, seen, old, NOTHING),
            extracted=int((seen.plan.donors == NONE).sum()),
            dry_run=True,
        )
    with start_run(files, old.version if old else 0) as run:
        if old and old.version in collected(files):
            raise StoreError(
                f"another run published a version of {files.location} during the scan, so this one "
                "published nothing. Run again"
            )
        workers.require(run.check_visible)
        if isinstance(files, LocalFiles):
            workers.after_failure(run.drop_partials)
        archives.remember()
        seen = survey(workers, source, listing, settings, files, old)
        guard(seen.changes())
        seen.before.restamp(seen.found.rows[seen.found.touched], listing.stamps[seen.found.touched])
        if seen.resumed:
            workers.progress.say(
                f"Resuming: reusing {seen.resumed:,} items that an unfinished run described."
            )
        extraction = NOTHING
        if seen.plan.keys:
            cosine = settings.metric == "cosine"
            extraction = extract(workers, run, seen.access, seen.describer, seen.stock, seen.plan, cosine)
        changes = seen.changes(extraction)
        guard(changes)
        report = _report(workers, seen, old, extraction)
        marks, (unreadable, total) = seen.leftovers.marks, seen.unreadable(extraction)
        if _has_news(old, source, settings, seen, changes):
            intakes = next_intakes(run, seen, extraction)
            draft = Draft(old, source.location, settings, seen.describer, intakes, changes)
            del seen, listing  # they hold every key and place: most of the driver's memory
            manifest, trained = finish(workers, run, draft)
            with workers.stage("publish"):
                run.publish(manifest)
            report = replace(
                report, version=manifest.version, recall=manifest.recall, published=True, trained=trained
            )
        else:
            run.discard()
            if not old:
                raise nothing_to_index(source, report.skipped, listing.left_out)
            check_sizes(files, old)  # "no change" must not be said of an index that has lost files
        with suppress(StoreError):
            files.delete(marks)

    if unreadable > _MOST_UNREADABLE * total:
        raise UnreadableError(
            f"{unreadable:,} of {total:,} items could not be read; check the permissions and the disk of "
            f"{source.location}. Those that were indexed before are kept, and the next run tries them again",
            report,
        )
    return report


def _has_news(
    old: Manifest | None, source: Source, settings: MethodSettings, seen: Survey, changes: Changes
) -> bool:
    if changes != Changes():
        return True
    return old is not None and (
        (old.source, old.feature_kind) != (source.location, seen.describer.kind)
        or MethodSettings.checked(**old.settings) != settings
    )


def _report(workers: Workers, seen: Survey, old: Manifest | None, extraction: Extraction) -> Report:
    changes = seen.changes(extraction)
    return Report(
        version=old.version if old else 0,
        items=(old.items if old else 0) + changes.added - changes.removed,
        **changes.model_dump(),
        extracted=extraction.extracted,
        resumed=seen.resumed,
        skipped=seen.problems(extraction),
        unmatched_labels=seen.listing.unmatched_labels,
        recall=old.recall if old else None,
        dry_run=False,
        published=False,
        trained=False,
        stages=workers.stages,
    )
