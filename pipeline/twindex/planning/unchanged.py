"""The shortcut for a night without change, which starts no cluster.

After a run that leaves nothing to try again, a hint holds one sum over the paths and stamps of the source's
files. If the driver gets the same sum from the source, for the same index and settings, nothing has changed.
"""

import json
import secrets
from contextlib import suppress
from typing import NamedTuple

from twindex.settings.method import FOLDERS, MethodSettings
from twindex.sources.combined import SourceSet
from twindex.sources.listing import UNKNOWN_STAMP, Problem, stamp_of
from twindex.sources.trees import open_tree
from twindex.store import hints
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.version import VERSION

_KEPT_SCANS = 8  # of as many versions, so that a rollback to one of them finds its own


class LastScan(NamedTuple):
    """What the source looked like when it last matched a version, and what that run had to tell the user."""

    inputs: int  # see `inputs_digest`
    stamp_sum: int
    unmatched_labels: int
    remarks: list[str]
    skipped: list[Problem]  # for their content, so they would be skipped again


def inputs_digest(source: SourceSet, settings: MethodSettings, labels_stamp: int) -> int:
    """A hash of all that decides a run's result, apart from the index and the source's files."""
    return stamp_of(VERSION, source.recorded, settings, labels_stamp)


def side_files_stamp(settings: MethodSettings) -> int:
    """A hash of the label and metadata files' stamps. It differs from run to run if one cannot be trusted."""
    paths = [path for path in (settings.labels, settings.metadata) if path and path != FOLDERS]
    with suppress(OSError):  # reading it reports that
        if UNKNOWN_STAMP not in (stamps := [open_tree(path).file("").stamp for path in paths]):
            return stamp_of(stamps)
    return secrets.randbits(64)


def remember_scan(files: Files, manifest: Manifest, scan: LastScan) -> None:
    scans = _read_scans(files)
    scans.pop(_identity(manifest), None)  # so that it comes last, as the newest
    _write_scans(files, scans | {_identity(manifest): scan})


def carry_scan_over(files: Files, old: Manifest, compacted: Manifest) -> None:
    """Let a compacted version keep the shortcut. Scans that name files go, as those may be deleted ones."""
    scans = {identity: scan for identity, scan in _read_scans(files).items() if not scan.skipped}
    last = scans.get(_identity(old))
    _write_scans(files, scans | ({_identity(compacted): last} if last else {}))


def matching_scan(files: Files, source: SourceSet, current: Manifest, inputs: int) -> LastScan | None:
    """The current version's last scan, if this run would find just the same."""
    if not (last := _read_scans(files).get(_identity(current))) or last.inputs != inputs:
        return None
    if source.stamp_sum() != last.stamp_sum:
        return None
    return last._replace(skipped=list(map(Problem._make, last.skipped)))


def _identity(manifest: Manifest) -> str:
    """A hash of what a version holds. One that a rollback restores has the same, under its new number."""
    paths = [group.path for group in manifest.groups()]
    return f"{stamp_of(paths, manifest.source, json.dumps(manifest.settings, sort_keys=True)):x}"


def _read_scans(files: Files) -> dict[str, LastScan]:
    scans = json.loads(hints.read_hint(files, hints.LAST_SCANS) or "{}")
    return {identity: LastScan(*fields) for identity, fields in scans.items()}


def _write_scans(files: Files, scans: dict[str, LastScan]) -> None:
    hints.write_hint(files, hints.LAST_SCANS, json.dumps(dict(list(scans.items())[-_KEPT_SCANS:])).encode())
