"""Files that only save time. They are overwritten, belong to no version, and can be lost without harm."""

from contextlib import suppress

from twindex.errors import StoreError
from twindex.store.files import Files
from twindex.store.shards import checked, with_checksum

FOLDER = "hints"
ARCHIVES = "archives"
"""The members of the source's archives, which would take a whole pass over them to list again."""


def read_hint(files: Files, name: str) -> bytes | None:
    with suppress(FileNotFoundError, StoreError):
        return checked(files.read(f"{FOLDER}/{name}"))
    return None


def write_hint(files: Files, name: str, body: bytes) -> None:
    with suppress(StoreError):
        files.replace(f"{FOLDER}/{name}", with_checksum(body))
