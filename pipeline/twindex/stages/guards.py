"""Refusing a run whose source looks broken. An unmounted disk looks just like one that was emptied."""

from twindex.errors import InputError
from twindex.planning.by_key import ComparisonCounts
from twindex.settings.method import FOLDERS
from twindex.stages.build import Build
from twindex.store.manifest import Changes

_MOST_LOST = 0.25
_FEWEST_GUARDED = 10


def guard_losses(build: Build, source: str, changes: Changes, counts: ComparisonCounts) -> None:
    """Refuse to remove many of the items, or the labels of many."""
    old, labels = build.old, build.settings.labels
    if old is None:
        return
    if _too_many(changes.removed, old.items):
        raise InputError(
            f"this run would remove {changes.removed:,} of the index's {old.items:,} items, so nothing was "
            f"changed. Check that {source} is the right source and is mounted; if so, add --allow-removals"
        )
    on_purpose = labels in (None, FOLDERS) and labels != old.settings["labels"]
    if not on_purpose and _too_many(counts.labels_lost, counts.labelled_before):
        raise InputError(
            f"this run would remove the labels of {counts.labels_lost:,} of {counts.labelled_before:,} "
            f"labelled items, so nothing was changed. Check that {source if labels is None else labels} "
            "is complete; if so, add --allow-removals"
        )


def check_labels(build: Build, source: str, counts: ComparisonCounts) -> None:
    """Say when the source gives fewer labels than the settings expect."""
    if build.settings.labels == FOLDERS and not counts.labels:
        build.say(f"No item gets a label from its folder: {source} has no subfolders of items.")
    if build.settings.supervised and len(counts.labels) < 2:
        raise InputError(
            "supervised training needs items of two labels or more. Give --labels folders or "
            "--labels FILE.csv, put a `labels` dataset in the HDF5 file, or use --no-supervised"
        )


def _too_many(lost: int, total: int) -> bool:
    return lost > 0 and (lost == total or (lost > _MOST_LOST * total and lost >= _FEWEST_GUARDED))
