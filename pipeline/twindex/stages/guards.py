"""Refusing a run whose source looks broken. An unmounted disk looks just like one that was emptied."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from twindex.errors import InputError
from twindex.planning.by_key import ComparisonCounts
from twindex.planning.tables import BySource
from twindex.settings.method import FOLDERS
from twindex.sources.ids.source import NamedFeatures
from twindex.sources.listing import Problem
from twindex.sources.succession import FormerSource, Succession
from twindex.stages.build import Build
from twindex.stages.plan import Plan
from twindex.stages.report import Report, UnreadableError
from twindex.stages.scan import Scan
from twindex.store.manifest import Changes

_MOST_LOST = 0.25
_MOST_UNREADABLE = 0.25
_FEWEST_GUARDED = 10


def guard_losses(build: Build, plan: Plan, changes: Changes, skipped: Sequence[str] = ()) -> None:
    """Refuse to remove many of the items, to take the labels or metadata of many, or to mix up their ids."""
    old, labels = build.old, build.settings.labels
    if old is None or build.allow_removals:
        return
    _guard_ids(build, plan)
    _guard_items(plan, changes, skipped)
    if old.descriptor:
        _guard_pictures(plan)
    on_purpose = labels in (None, FOLDERS) and labels != old.settings["labels"]
    on_purpose |= labels is None and _drops_metadata_file(build)  # which may have given the labels
    if not on_purpose:
        _guard_column(plan, "label", "labels", None if labels == FOLDERS else labels)
    if not _drops_metadata_file(build):
        _guard_column(plan, "metadata", "metadata", build.settings.metadata)


def _guard_pictures(plan: Plan) -> None:
    """A folder without pictures is a source of features if it holds any, and an export has the same keys."""
    for former in plan.stored.rows.succession.former:
        source = former.successor.source if former.successor else None
        if source and source.row_type and source.location == former.location:
            raise InputError(
                f"{source.location} now holds features and no pictures, so nothing was changed. Check that "
                "its pictures are there; to index the features instead, add --allow-removals"
            )


def _guard_column(plan: Plan, column: str, noun: str, file: str | None) -> None:
    """The limit holds for each source, and for all together. `file` gives the values, if any does."""
    parts = [losses[column] for losses in plan.compared.losses + plan.counts.losses]
    had, lost = (_added_up(list(counts)) for counts in zip(*parts, strict=True))

    def refuse_many(count: int, total: int, whose: str, location: str) -> None:
        if _too_many(count, total):
            raise InputError(
                f"this run would remove the {noun} of {count:,} of the {total:,} items{whose} that have any, "
                f"so nothing was changed. Check that {file or location} is complete; if so, add "
                "--allow-removals"
            )

    for former, count, total in zip(plan.stored.rows.succession.former, lost, had, strict=True):
        source = former.successor.source if former.successor else plan.found.source
        refuse_many(count, total, _from_source(plan, former), source.location)
    refuse_many(sum(lost), sum(had), "", plan.found.source.location)


def _guard_items(plan: Plan, changes: Changes, skipped: Sequence[str]) -> None:
    """The limit holds for each source, and for all together. Excluded items count for nothing."""
    succession = plan.stored.rows.succession
    indexed, missing = _added_up(plan.compared.indexed), _added_up(plan.counts.lost)
    no_images = succession.count(succession.source_numbers(pa.chunked_array([skipped], pa.large_string())))
    several = _has_several_sources(plan)
    for former, total, *losses in zip(succession.former, indexed, missing, no_images, strict=True):
        if several and _too_many(lost := sum(losses), total):
            advice = "It is not among this run's sources: give it again, or add --allow-removals"
            if former.successor:
                location = former.successor.source.location
                advice = f"Check that {location} is complete and is mounted; if so, add --allow-removals"
            raise InputError(
                f"this run would remove {lost:,} of the {total:,} items that the index has from "
                f"{former.location}, so nothing was changed. {advice}"
            )
    excluded = plan.counts.removed - sum(missing)
    if _too_many(lost := changes.removed - excluded, total := sum(indexed)):
        right = "are the right sources and are" if several else "is the right source and is"
        raise InputError(
            f"this run would remove {lost:,} of the index's {total:,} items, so nothing was changed. "
            f"Check that {plan.found.source.location} {right} mounted; if so, add --allow-removals"
        )


def check_new_sources(build: Build, found: Scan) -> None:
    """Refuse an empty source among several, unless the index has it already: then its losses are guarded."""
    if len(found.source.members) > 1:
        former = Succession.of(build.old.sources if build.old else [], found.source).former
        known = {each.successor.name for each in former if each.successor}
        for member in found.empty_sources:
            if member.name not in known:
                raise InputError(
                    f"{member.source.location} holds no images or feature rows, so nothing was changed. "
                    "Check that it is mounted, or leave it out"
                )


def check_labels(build: Build, found: Scan, counts: ComparisonCounts) -> None:
    """Say when the source gives fewer labels than the settings expect."""
    if build.settings.labels == FOLDERS and not counts.labels:
        found.remarks.append(
            f"No item gets a label from its folder: {found.source.location} has no subfolders of items."
        )
        build.say(found.remarks[-1])
    column, metadata = build.settings.label_column, build.settings.metadata
    if column and metadata and not (build.settings.labels or counts.labels):
        raise InputError(
            f"neither {metadata} nor {found.source.location} has labels in a column `{column}`. Give "
            f"--label-column one of {', '.join(map(repr, found.columns))}, or '' for the usual one"
        )
    if build.settings.supervised and len(set(counts.labels)) < 2:
        raise InputError(
            "supervised training needs items of two labels or more. Give --labels folders or "
            "--labels FILE.csv, or a Parquet or HDF5 source with labels, or use --no-supervised"
        )


def check_ids(build: Build, plan: Plan) -> None:
    """Warn if some ids have taken over the features of others. `guard_losses` refuses it of many."""
    for _, origin, swapped, total in _swapped_ids(build, plan):
        if swapped > 1 and (build.allow_removals or not _too_many(swapped, total)):
            build.executor.progress.warn(
                f"Warning: {swapped:,} ids now have features that other ids had. "
                f"Check that {origin} is in the order of the rows."
            )


def _guard_ids(build: Build, plan: Plan) -> None:
    """If only the rows or only their ids were sorted again, every search would give the wrong keys."""
    for former, origin, swapped, total in _swapped_ids(build, plan):
        if _too_many(swapped, total):
            raise InputError(
                f"this run would give {swapped:,} of the index's {total:,} ids{_from_source(plan, former)} "
                f"the features that other ids have, so nothing was changed. Check that {origin} is in the "
                "order of the rows; if so, add --allow-removals"
            )


def _swapped_ids(build: Build, plan: Plan) -> Iterator[tuple[FormerSource, str, int, int]]:
    """Each source whose ids are kept apart from its rows, their origin, its swapped ids, and all its ids.

    A source is left out if the index has its keys from elsewhere: row numbers may well be other rows' ids.
    """
    old, new = build.old, build.settings
    if old is None or old.settings.get("key_column") != new.key_column:
        return
    counts = _added_up(plan.counts.swapped), _added_up(plan.compared.indexed)
    for former, swapped, total in zip(plan.stored.rows.succession.former, *counts, strict=True):
        source = former.successor.source if former.successor else None
        if isinstance(source, NamedFeatures) and source.id_origin:
            same_ids = old.settings.get("ids") if new.ids else former.location == source.location
            if same_ids:
                yield former, source.id_origin, swapped, total


def _added_up(counts: BySource) -> list[int]:
    """Each source's count over all partitions."""
    return list(map(sum, zip(*counts, strict=True)))


def _has_several_sources(plan: Plan) -> bool:
    return len(plan.stored.rows.succession.former) > 1 or len(plan.found.source.members) > 1


def _from_source(plan: Plan, former: FormerSource) -> str:
    """The words by which a message tells one source's items from the others'."""
    return f" from {former.location}" if _has_several_sources(plan) else ""


def check_readable(plan: Plan, failed_in_extraction: int, report: Report) -> None:
    """Fail a finished run that could not read much. A closed folder counts as the items known to be in it."""
    found, unlisted = plan.found, max(plan.counts.hidden, len(plan.found.unreadable))
    unreadable, total = unlisted + len(plan.unreadable) + failed_in_extraction, unlisted + found.items
    if unreadable > _MOST_UNREADABLE * total:
        raise UnreadableError(
            f"{unreadable:,} of {total:,} items could not be read; check that {found.source.location} is "
            "complete, and its permissions and disk. Those that were indexed before are kept, and the next "
            "run tries them again",
            report,
        )


def nothing_to_index(found: Scan, problems: list[Problem]) -> InputError:
    message = f"{found.source.location} holds no images or feature rows, so there is nothing to index"
    if found.excluded:
        message = f"--exclude leaves nothing in {found.source.location} to index"
    if problems:
        message = (
            f"nothing in {found.source.location} can be indexed: all {len(problems):,} items were skipped. "
            f"The first is {problems[0].key}: {problems[0].reason}"
        )
    return InputError(" ".join([f"{message}.", *found.remarks]).rstrip("."))


def _drops_metadata_file(build: Build) -> bool:
    return bool(build.old and build.old.settings.get("metadata") and not build.settings.metadata)


def _too_many(lost: int, total: int) -> bool:
    return lost > 0 and (lost == total or (lost > _MOST_LOST * total and lost >= _FEWEST_GUARDED))
