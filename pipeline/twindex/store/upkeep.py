"""Going back to an earlier version, and removing the data that no kept version needs.

The two can run at once, and beside a build. A writer takes its lease and then checks that its version is not
marked as collected; `gc` writes those marks and then looks for leases. So at least one sees the other.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from twindex.errors import DamageError, InputError, StoreError
from twindex.locations import MARKER
from twindex.store import hints, versions
from twindex.store.files import Files
from twindex.store.manifest import Changes, Manifest
from twindex.store.runs import LEASE_SECONDS, live_leases, start_run
from twindex.store.stamps import stamps_hint
from twindex.store.verify import check_sizes

KEEP = 3
GRACE_HOURS = 48.0
"""Long enough for a nightly job to find, the next night, what a killed one left."""


@dataclass(frozen=True)
class Collection:
    versions: list[int]  # given up by this run
    files: int
    bytes: int


def roll_back(files: Files, version: int) -> Manifest:
    """Publish an earlier version's content again, under the next number."""
    versions.mend(files)
    newest = versions.require_newest(files)
    versions.load_if_whole(files, newest)  # refuses a newer format
    with start_run(files, reads=version):
        earlier = versions.resolve(files, version)
        check_sizes(files, earlier)
        if version == newest:
            return earlier
        news = {
            "version": newest + 1,
            "created": datetime.now(UTC),
            "restored": version,
            "changes": Changes(),
        }
        manifest = earlier.model_copy(update=news)
        versions.publish(files, manifest)
    return manifest


def collect(
    files: Files, keep: int = KEEP, grace_hours: float = GRACE_HOURS, dry_run: bool = False
) -> Collection:
    """Keep the last `keep` versions, and all that was current or was written within the grace period."""
    if keep < 1 or not grace_hours >= 0:
        raise InputError("gc must keep 1 version or more, and its grace period cannot be negative")
    # A first build that never finished leaves files too.
    newest = versions.newest(files) if MARKER in files.names() else versions.require_newest(files)
    cutoff = time.time() - 3600 * grace_hours
    gone = versions.collected(files)
    present = [number for number in range(1, newest + 1) if number not in gone]
    current = versions.load(files, newest) if newest else None
    doomed = [number for number in present[:-keep] if _superseded(files, number, newest) < cutoff]
    if current and doomed:
        check_sizes(files, current)  # or the last whole version might go
    for number in sorted(set(present) - set(doomed)):
        _require_manifest(files, number)
    if not dry_run:
        for number in doomed:
            files.create(versions.collected_path(number), b"")
        files.sync(map(versions.collected_path, doomed))

    # In this order: whatever is listed belongs to a run that still has its lease, or has published by now.
    entries = [entry for folder in ("data", "work", "leases", hints.FOLDER) for entry in files.walk(folder)]
    leases = live_leases(files)
    kept = set(range(1, versions.newest(files) + 1)) - gone - set(doomed)
    kept |= {lease.reads for lease in leases if 1 <= lease.reads <= newest}
    needed = {f"{hints.FOLDER}/{hints.LAST_SCANS}"}
    for number in kept:
        manifest = versions.load(files, number)
        needed.update(path for group in manifest.groups() for path in group.paths())
        needed.update(f"{hints.FOLDER}/{stamps_hint(segment)}" for segment in manifest.segments)
    running = {lease.run for lease in leases}
    unused = [
        entry
        for entry in entries
        if entry.path not in needed
        and not entry.path.startswith(f"{hints.FOLDER}/{hints.ARCHIVE_PREFIX}")  # each update prunes these
        and entry.modified < cutoff
        and entry.path.split("/")[1].removesuffix(".json") not in running
        and not (entry.path.startswith("leases/") and entry.modified > time.time() - LEASE_SECONDS)
    ]
    if not dry_run:
        files.delete(entry.path for entry in unused)
    return Collection(doomed, len(unused), sum(entry.size for entry in unused))


def _superseded(files: Files, version: int, newest: int) -> float:
    """When a version stopped being current; a later time, if the manifest that tells is damaged."""
    later = (versions.load_if_whole(files, number) for number in range(version + 1, newest + 1))
    return next((manifest.created.timestamp() for manifest in later if manifest), time.time())


def _require_manifest(files: Files, version: int) -> None:
    try:
        versions.load(files, version)
    except DamageError as error:
        raise StoreError(
            f"{error.path} {error.problem}, so gc cannot tell what version {version} needs. Restore it from "
            "a backup, or give up all earlier versions with `twindex gc --keep 1 --grace 0`"
        ) from None
