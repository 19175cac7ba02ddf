"""The few operations that an index needs from the place where it is kept."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

Bytes = bytes | memoryview


class StoredFile(NamedTuple):
    path: str
    size: int
    modified: float  # seconds since 1970


class Files(Protocol):
    """Paths are relative to the index, with `/`. A missing file raises `FileNotFoundError`."""

    @property
    def location(self) -> str: ...

    def create(self, path: str, data: Bytes) -> bool:
        """Write a whole file at once, unless it exists. Of several writers, exactly one gets True."""

    def replace(self, path: str, data: Bytes) -> None:
        """Write a whole file at once, over any that exists."""

    def sync(self, paths: Iterable[str]) -> None:
        """Make written files outlast a power cut."""

    def read(self, path: str) -> bytes: ...

    def read_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> list[Bytes]:
        """The bytes from each start up to its end."""

    def size(self, path: str) -> int: ...

    def names(self, folder: str = "") -> list[str]:
        """What is directly in a folder, in any order; nothing if there is no such folder."""

    def walk(self, folder: str) -> Iterator[StoredFile]:
        """Every file below a folder, in any order."""

    def delete(self, paths: Iterable[str]) -> None:
        """Remove files. One that is gone already is no error."""

    def exists(self) -> bool:
        """Whether the place itself is there, even if it is empty."""

    def delete_partial_files(self, folders: Iterable[str]) -> None:
        """Remove what writers that were killed left half written below these folders."""

    def delete_empty_folders(self, including_itself: bool) -> None:
        """Remove the folders that twindex made here, as far as they hold no file."""
