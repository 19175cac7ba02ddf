"""The shortcut for a night without change, which starts no cluster.

After a run that leaves nothing undone, a hint holds one sum over the paths and stamps of the source's files.
If the driver gets the same sum from the source, for the same version and settings, nothing has changed.
"""

import json
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from twindex.settings.method import FOLDERS, MethodSettings
from twindex.sources import Source
from twindex.sources.listing import UNKNOWN_STAMP, stamp_digest, stamp_of
from twindex.sources.trees import open_tree
from twindex.store import hints
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.version import VERSION


@dataclass(frozen=True)
class LastScan:
    version: int  # see `version_digest`
    inputs: int  # see `inputs_digest`
    stamp_sum: int
    unmatched_labels: int
    remarks: list[str]  # on what the source holds and twindex leaves out; they are said again


def version_digest(manifest: Manifest) -> int:
    return stamp_of(manifest.version, manifest.created.timestamp())


def inputs_digest(source: str, settings: MethodSettings, labels_stamp: int) -> int:
    """A hash of all that decides a run's result, apart from the index and the source's files."""
    return stamp_of(VERSION, source, settings, labels_stamp)


def label_file_stamp(settings: MethodSettings) -> int:
    """The label file's stamp, or any number that differs from run to run if it cannot be trusted."""
    if settings.labels in (None, FOLDERS):
        return 0
    with suppress(OSError):  # reading it reports that
        if (stamp := open_tree(str(settings.labels)).file("").stamp) != UNKNOWN_STAMP:
            return stamp
    return secrets.randbits(64)


def remember_scan(files: Files, scan: LastScan) -> None:
    hints.write_hint(files, hints.LAST_SCAN, json.dumps(asdict(scan)).encode())


def carry_scan_over(files: Files, old: Manifest, new: Manifest) -> None:
    """For a new version that holds the same items as the old one."""
    if last := _scan_of(files, old):
        remember_scan(files, replace(last, version=version_digest(new)))


def matching_scan(files: Files, source: Source, current: Manifest, inputs: int) -> LastScan | None:
    """The last run's scan, if this run would find just the same."""
    if not (last := _scan_of(files, current)) or last.inputs != inputs:
        return None
    total = 0
    for path, stamp in source.file_stamps():
        if stamp == UNKNOWN_STAMP:
            return None
        total += stamp_digest(path, stamp)
    return last if total % 2**64 == last.stamp_sum else None


def _scan_of(files: Files, manifest: Manifest) -> LastScan | None:
    hint = hints.read_hint(files, hints.LAST_SCAN)
    last = LastScan(**json.loads(hint)) if hint else None
    return last if last and last.version == version_digest(manifest) else None
