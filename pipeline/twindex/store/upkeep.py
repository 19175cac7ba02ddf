"""Going back to an earlier version, and removing the data that no kept version needs.

The two can run at once, and beside a build. A writer takes its lease and then looks for a tombstone; `gc`
writes its tombstones and then looks for leases. So at least one of them sees the other.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from twindex.errors import InputError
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
    newest = versions.require_newest(files)
    with start_run(files, reads=version):
        earlier = versions.resolve(files, version)
        if version == newest:
            return earlier
        check_sizes(files, earlier)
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
    newest = versions.require_newest(files)
    cutoff = time.time() - 3600 * grace_hours
    gone = versions.collected(files)
    candidates = [number for number in range(1, newest + 1) if number not in gone][:-keep]
    doomed = [
        number for number in candidates if versions.load(files, number + 1).created.timestamp() < cutoff
    ]
    if not dry_run:
        for number in doomed:
            files.create(versions.tombstone_path(number), b"")
        files.sync(map(versions.tombstone_path, doomed))

    # In this order: whatever is listed belongs to a run that still has its lease, or has published by now.
    entries = [entry for folder in ("data", "work", "leases", hints.FOLDER) for entry in files.walk(folder)]
    leases = live_leases(files)
    kept = set(range(1, versions.newest(files) + 1)) - gone - set(doomed)
    kept |= {lease.reads for lease in leases if 1 <= lease.reads <= newest}
    needed = {f"{hints.FOLDER}/{hints.ARCHIVES}"}
    for number in kept:
        manifest = versions.load(files, number)
        needed.update(path for path, _ in manifest.files())
        needed.update(f"{hints.FOLDER}/{stamps_hint(segment)}" for segment in manifest.segments)
    running = {lease.run for lease in leases}
    unused = [
        entry
        for entry in entries
        if entry.path not in needed
        and entry.modified < cutoff
        and entry.path.split("/")[1].removesuffix(".json") not in running
        and not (entry.path.startswith("leases/") and entry.modified > time.time() - LEASE_SECONDS)
    ]
    if not dry_run:
        files.delete(entry.path for entry in unused)
    return Collection(doomed, len(unused), sum(entry.size for entry in unused))
