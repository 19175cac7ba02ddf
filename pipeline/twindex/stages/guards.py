"""Refusing a run whose source looks broken. An unmounted disk looks just like one that was emptied."""

from twindex.errors import InputError
from twindex.planning.by_key import ComparisonCounts
from twindex.settings.method import FOLDERS
from twindex.sources.listing import Problem
from twindex.stages.build import Build
from twindex.stages.plan import Plan
from twindex.stages.report import Report, UnreadableError
from twindex.stages.scan import Scan
from twindex.store.manifest import Changes

_MOST_LOST = 0.25
_MOST_UNREADABLE = 0.25
_FEWEST_GUARDED = 10


def guard_losses(build: Build, plan: Plan, changes: Changes) -> None:
    """Refuse to remove many of the items, or the labels or metadata of many."""
    old, labels, source = build.old, build.settings.labels, plan.found.source.location
    if old is None or build.allow_removals:
        return
    if _too_many(changes.removed, old.items):
        raise InputError(
            f"this run would remove {changes.removed:,} of the index's {old.items:,} items, so nothing was "
            f"changed. Check that {source} is the right source and is mounted; if so, add --allow-removals"
        )
    on_purpose = labels in (None, FOLDERS) and labels != old.settings["labels"]
    on_purpose |= labels is None and _drops_metadata_file(build)  # which may have given the labels
    lost = plan.compared.labels_lost + plan.counts.labels_lost
    labelled = plan.compared.labelled_before + plan.counts.labelled_renames
    if not on_purpose and _too_many(lost, labelled):
        raise InputError(
            f"this run would remove the labels of {lost:,} of {labelled:,} "
            f"labelled items, so nothing was changed. Check that {source if labels is None else labels} "
            "is complete; if so, add --allow-removals"
        )
    metadata, compared = build.settings.metadata, plan.compared
    if not _drops_metadata_file(build) and _too_many(compared.metadata_lost, compared.had_metadata):
        raise InputError(
            f"this run would remove the metadata of {compared.metadata_lost:,} of the "
            f"{compared.had_metadata:,} items that have any, so nothing was changed. Check that "
            f"{metadata or source} is complete; if so, add --allow-removals"
        )


def check_labels(build: Build, found: Scan, counts: ComparisonCounts) -> None:
    """Say when the source gives fewer labels than the settings expect."""
    if build.settings.labels == FOLDERS and not counts.labels:
        found.remarks.append(
            f"No item gets a label from its folder: {found.source.location} has no subfolders of items."
        )
        build.say(found.remarks[-1])
    if build.settings.supervised and len(set(counts.labels)) < 2:
        raise InputError(
            "supervised training needs items of two labels or more. Give --labels folders or "
            "--labels FILE.csv, put a `labels` dataset in the HDF5 file, or use --no-supervised"
        )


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
