"""Files that only save time. They are overwritten, belong to no version, and can be lost without harm."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from twindex.errors import StoreError
from twindex.store.files import Files
from twindex.store.shards import checked, with_checksum

FOLDER = "hints"
LAST_SCANS = "last-scans"
"""What the source looked like when it last matched each recent version. It names only skipped files."""
ARCHIVE_PREFIX = "archive-"


def read_hint(files: Files, name: str) -> bytes | None:
    with suppress(FileNotFoundError, StoreError):
        return checked(files.read(f"{FOLDER}/{name}"))
    return None


def write_hint(files: Files, name: str, body: bytes) -> None:
    with suppress(StoreError):
        files.replace(f"{FOLDER}/{name}", with_checksum(body))


@dataclass(frozen=True)
class ArchiveHints:
    """The members of the source's archives, which would take a whole pass over them to list again."""

    files: Files
    writable: bool = True

    def get(self, name: str) -> bytes | None:
        return read_hint(self.files, ARCHIVE_PREFIX + name)

    def put(self, name: str, data: bytes) -> None:
        if self.writable:
            write_hint(self.files, ARCHIVE_PREFIX + name, data)

    def keep_only(self, names: Collection[str]) -> None:
        """Delete the others, which describe archives that have changed or gone."""
        with suppress(StoreError):
            self.files.delete(
                f"{FOLDER}/{hint}"
                for hint in self.files.names(FOLDER)
                if hint.startswith(ARCHIVE_PREFIX) and hint.removeprefix(ARCHIVE_PREFIX) not in names
            )
