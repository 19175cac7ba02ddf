"""The numbered manifests of an index: finding, reading and publishing them."""

import re
from contextlib import suppress

from twindex.errors import DamageError, StoreError
from twindex.locations import MARKER
from twindex.store import documents
from twindex.store.files import Files
from twindex.store.local import PARTIAL_PREFIX
from twindex.store.manifest import Manifest
from twindex.store.records import Record, damage

_HARMLESS = ("lost+found", ".DS_Store")


class Marker(Record):
    """Says that a folder is an index. Without `newest`, a lost manifest would pass for an older index."""

    newest: int = 0


def manifest_path(version: int) -> str:
    return f"versions/{version:09}.json"


def collected_path(version: int) -> str:
    return f"versions/{version:09}.collected"


def check_usable(files: Files) -> None:
    """Refuse a place that holds anything but an index."""
    names = [name for name in files.names() if name not in _HARMLESS and not name.startswith(PARTIAL_PREFIX)]
    if names and MARKER not in names:
        if "versions" in names and numbers(files):
            raise damage(files, MARKER, "is missing")
        raise StoreError(
            f"{files.location} holds other files and is not an index; choose a new or empty folder for INDEX"
        )


def claim(files: Files) -> None:
    """Mark a place as an index, unless it is one."""
    files.create(MARKER, documents.dump(Marker()))


def unclaim_if_unused(files: Files, remove_place: bool) -> None:
    """Undo `claim` after a first build that stored nothing, such as one that was given a wrong source."""
    if newest(files) or any(next(files.walk(folder), None) for folder in ("leases", "work", "data")):
        return
    files.delete([*(entry.path for entry in files.walk("hints")), MARKER])
    files.delete_empty_folders(including_itself=remove_place)


def mend(files: Files) -> None:
    """Write a missing or damaged marker again, from the manifests."""
    if "versions" in files.names() and (published := numbers(files)):
        try:
            documents.load(files, MARKER, Marker)
        except (FileNotFoundError, DamageError):
            files.replace(MARKER, documents.dump(Marker(newest=published[-1])))


def numbers(files: Files, suffix: str = "json") -> list[int]:
    """The published versions, oldest first."""
    matches = (re.fullmatch(rf"(\d{{9}})\.{suffix}", name) for name in files.names("versions"))
    return sorted(int(match[1]) for match in matches if match)


def collected(files: Files) -> set[int]:
    """The versions whose data `gc` has given up."""
    return set(numbers(files, "collected"))


def newest(files: Files) -> int:
    """The current version's number, or 0."""
    known = 0
    # Read before the listing, so that a version published in between cannot look lost.
    with suppress(FileNotFoundError):
        known = documents.load(files, MARKER, Marker).newest
    return max([known, *numbers(files)])


def load(files: Files, version: int) -> Manifest:
    try:
        manifest = documents.load(files, manifest_path(version), Manifest)
    except FileNotFoundError:
        raise damage(files, manifest_path(version), "is missing") from None
    if manifest.version != version:
        raise damage(files, manifest_path(version), f"describes version {manifest.version}")
    return manifest


def load_if_whole(files: Files, version: int) -> Manifest | None:
    with suppress(DamageError):
        return load(files, version)
    return None


def require_newest(files: Files) -> int:
    names = files.names()
    if last := newest(files) if names else 0:
        return last
    if MARKER in names:
        raise StoreError(f"{files.location} has no finished version yet; run `twindex index` to its end")
    raise StoreError(f"there is no index at {files.location}; make one with `twindex index SOURCE INDEX`")


def resolve(files: Files, version: int | None = None) -> Manifest:
    """A version that can be read; the current one by default."""
    last = require_newest(files)
    if version is None:
        return load(files, last)
    if version not in range(1, last + 1):
        raise StoreError(f"{files.location} has no version {version!r}; its versions run from 1 to {last}")
    if version in collected(files):
        raise StoreError(f"version {version} of {files.location} was removed by gc; see `twindex versions`")
    return load(files, version)


def publish(files: Files, manifest: Manifest) -> None:
    """Make a version visible, in one step, unless another writer took its number."""
    path, data = manifest_path(manifest.version), documents.dump(manifest)
    # S3 also says "exists" to the retry of a put that did arrive.
    if not files.create(path, data) and not _holds(files, path, data):
        raise StoreError(
            f"another run published version {manifest.version} of {files.location} first, so this one "
            "published nothing. Run again: finished work is kept"
        )
    files.sync([path])
    # The version is published whether or not this note fits on the disk.
    with suppress(StoreError):
        files.replace(MARKER, documents.dump(Marker(newest=manifest.version)))


def _holds(files: Files, path: str, data: bytes) -> bool:
    with suppress(FileNotFoundError):
        return files.read(path) == data
    return False
