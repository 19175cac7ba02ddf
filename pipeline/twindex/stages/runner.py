"""The start of a run: the shortcut for an unchanged source, and the lease. Slow imports come after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from twindex.cluster.executor import Executor
from twindex.errors import StoreError
from twindex.planning.unchanged import inputs_digest, matching_scan, side_files_stamp
from twindex.settings.method import FOLDERS, MethodSettings
from twindex.sources.combined import SourceSet
from twindex.sources.labels import probe_groups
from twindex.stages.build import Build
from twindex.stages.report import Compaction, Report
from twindex.store import versions
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.runs import check_visible, start_run
from twindex.store.verify import check_sizes


def build_index(
    executor: Executor,
    source: SourceSet,
    files: Files,
    old: Manifest | None,
    settings: MethodSettings,
    allow_removals: bool,
    dry_run: bool,
    upgrade: bool = False,
) -> Report:
    """Create an index, or bring it up to date from `old`, its current version."""
    labels_stamp = side_files_stamp(settings)
    if old and not upgrade:
        with executor.stage("scan"):
            last = matching_scan(files, source, old, inputs_digest(source, settings, labels_stamp))
        if last:
            _check_not_collected(files, old)
            check_sizes(files, old)  # "no change" must not be said of an index that has lost files
            for remark in last.remarks:
                executor.progress.say(remark)
            if last.unmatched_labels:
                executor.progress.say(
                    f"Rows of {settings.labels} that match no item: {last.unmatched_labels:,}."
                )
            report = Report.of(old, executor.stages)
            return replace(
                report, skipped=last.skipped, unmatched_labels=last.unmatched_labels, dry_run=dry_run
            )
    # What the driver alone can find wrong is refused before a cluster starts.
    source.check()
    label_groups = None
    if settings.labels and settings.labels != FOLDERS:
        label_groups = probe_groups(settings.labels, settings.key_column, settings.label_column)
    metadata_groups = None
    if settings.metadata:
        from twindex.sources import metadata

        metadata_groups = metadata.probe_groups(settings.metadata)
    executor.warm()  # so that the workers start while this process imports the stages
    from twindex.stages.pipeline import preview_build, run_build
    from twindex.stages.pretrained import settle_descriptor

    settings, pretrained = settle_descriptor(source, files, old, settings, executor.progress)
    build = Build(
        executor,
        files,
        old,
        settings,
        labels_stamp=labels_stamp,
        label_groups=label_groups,
        metadata_groups=metadata_groups,
        allow_removals=allow_removals,
        pretrained=pretrained,
        upgrade=upgrade,
    )
    if dry_run:
        if old:
            executor.require(partial(check_visible, files, versions.manifest_path(old.version)))
        return preview_build(build, source)
    with _writing(build) as writing:
        return run_build(writing, source)


def compact_index(executor: Executor, files: Files) -> Compaction:
    """Run the compaction stage on the current version."""
    from twindex.stages.pipeline import run_compaction

    old = versions.resolve(files)
    with _writing(Build(executor, files, old, MethodSettings.checked(**old.settings))) as build:
        return run_compaction(build)


@contextmanager
def _writing(build: Build) -> Iterator[Build]:
    """The same build with a folder of its own to write to, under a lease."""
    executor, files, old = build.executor, build.files, build.old
    with start_run(files, old.version if old else 0) as run:
        if old:
            _check_not_collected(files, old)
        executor.require(run.check_visible)
        executor.after_failure.append(run.drop_partials)
        yield replace(build, writer=run)


def _check_not_collected(files: Files, old: Manifest) -> None:
    if old.version in versions.collected(files):
        raise StoreError(
            f"another run published a version of {files.location} during the scan, so this one "
            "published nothing. Run again"
        )
