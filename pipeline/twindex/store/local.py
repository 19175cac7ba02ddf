"""An index in a folder. Written with system calls, since a file must be synced before it gets its name."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from twindex.errors import StoreError
from twindex.store.files import Bytes, StoredFile

PARTIAL_PREFIX = ".partial-"


@dataclass(frozen=True)
class LocalFiles:
    location: str

    def create(self, path: str, data: Bytes) -> bool:
        # Unlike a rename, a hard link fails when the name is taken.
        return self._write(path, data, os.link)

    def replace(self, path: str, data: Bytes) -> None:
        self._write(path, data, os.replace)

    def sync(self, paths: Iterable[str]) -> None:
        for folder in {parent for path in paths for parent in Path(path).parents}:
            with self._at(str(folder), "sync") as target:
                descriptor = os.open(target, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def read(self, path: str) -> bytes:
        with self._at(path, "read") as target:
            return target.read_bytes()

    def read_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> list[Bytes]:
        with self._at(path, "read") as target, target.open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), end - start, start) for start, end in ranges]

    def size(self, path: str) -> int:
        with self._at(path, "read") as target:
            return target.stat().st_size

    def names(self, folder: str = "") -> list[str]:
        with suppress(FileNotFoundError), self._at(folder, "list") as target:
            if target.is_file():
                raise StoreError(f"{target} is a file and not an index; an index is a folder")
            return [child.name for child in target.iterdir()]
        return []

    def walk(self, folder: str) -> Iterator[StoredFile]:
        def refuse(error: OSError) -> None:
            """The files in a closed folder must not pass for missing."""
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise StoreError(f"cannot list {error.filename}: {error.strerror}")

        for parent, _, names in os.walk(Path(self.location, folder), onerror=refuse):
            prefix = Path(parent).relative_to(self.location).as_posix()
            for path in (f"{prefix}/{name}" for name in names):
                with suppress(FileNotFoundError), self._at(path, "read") as file:
                    status = file.stat()
                    yield StoredFile(path, status.st_size, status.st_mtime)

    def delete(self, paths: Iterable[str]) -> None:
        folders: set[Path] = set()
        for path in paths:
            with self._at(path, "delete") as target:
                target.unlink(missing_ok=True)
            # Folders at the top are shared with other runs, which may be about to write into them.
            folders.update(Path(path).parents[:-2])
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                Path(self.location, folder).rmdir()

    def exists(self) -> bool:
        return Path(self.location).exists()

    def delete_partial_files(self, folders: Iterable[str]) -> None:
        paths = [entry.path for folder in folders for entry in self.walk(folder)]
        self.delete(path for path in paths if f"/{PARTIAL_PREFIX}" in path)

    def delete_empty_folders(self, including_itself: bool) -> None:
        for folder in ["leases", "work", "data", "hints", *([""] if including_itself else [])]:
            with suppress(OSError):
                Path(self.location, folder).rmdir()

    def _write(self, path: str, data: Bytes, give_name: Callable[[Path, Path], None]) -> bool:
        with self._at(path, "write") as target:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = target.with_name(PARTIAL_PREFIX + secrets.token_hex(8))
            try:
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                give_name(partial, target)
            except FileExistsError:
                return False
            finally:
                partial.unlink(missing_ok=True)
        return True

    @contextmanager
    def _at(self, path: str, verb: str) -> Iterator[Path]:
        target = Path(self.location, path)
        try:
            yield target
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb in ("read", "list"):
                raise
            raise StoreError(f"cannot {verb} {target}: {error.strerror}") from None
