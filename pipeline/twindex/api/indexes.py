"""Opening an index, and looking after it."""

from typing import TYPE_CHECKING, Any

from twindex.locations import Location, absolute
from twindex.progress import Progress
from twindex.store import summary, upkeep
from twindex.store import verify as checks
from twindex.store.backends import open_files
from twindex.store.versions import resolve

if TYPE_CHECKING:
    from twindex.search.index import Index


def open(index: Location, version: int | None = None, *, cache_bytes: int | None = None) -> "Index":
    """Open the current version of an index, or an earlier one.

    Searches keep what they read in memory, up to `cache_bytes`; by default half of the machine's memory.
    """
    from twindex.search.index import Index

    files = open_files(index)
    return Index(files, resolve(files, version), cache_bytes)


def info(index: Location) -> dict[str, Any]:
    """What `twindex info --json` prints."""
    return summary.summary(resolve(open_files(index)))


def versions(index: Location) -> list[dict[str, Any]]:
    """A line for each version, oldest first."""
    return summary.history(open_files(index))


def rollback(index: Location, version: int) -> int:
    """Make an earlier version current again, and return the number that it gets."""
    return upkeep.roll_back(open_files(index), version).version


def verify(index: Location, *, progress: Progress | None = None) -> checks.Verification:
    """Check every file of every kept version. The index is whole if the result has no `faults`."""
    return checks.verify(open_files(index), progress or Progress())


def gc(
    index: Location,
    *,
    keep: int = upkeep.KEEP,
    grace_hours: float = upkeep.GRACE_HOURS,
    dry_run: bool = False,
) -> upkeep.Collection:
    """Remove data that neither a kept version nor a running job needs."""
    return upkeep.collect(open_files(index), keep, grace_hours, dry_run)


def export(
    index: Location, file: Location, *, overwrite: bool = False, progress: Progress | None = None
) -> int:
    """Write the current version's items to a `.parquet` or `.h5` file, and return how many there are."""
    from twindex.store.export import export

    files = open_files(index)
    manifest = resolve(files)
    export(files, manifest, absolute(file), overwrite, progress or Progress())
    return manifest.items
