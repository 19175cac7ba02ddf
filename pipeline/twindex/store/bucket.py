"""An index under an S3 prefix."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from twindex.errors import InputError, StoreError
from twindex.locations import MARKER
from twindex.s3 import RetryingStore, as_os_errors, connect
from twindex.store.files import Bytes, StoredFile

_LITERAL_PREFIX = "twindex-literal-prefix"
"""S3 metadata on an index's marker: it was written by a release that does not parse prefixes as URLs."""


@dataclass(frozen=True)
class BucketFiles:
    """`Files` in S3, where a file is an object and a folder is the start of objects' names."""

    location: str

    def create(self, path: str, data: Bytes) -> bool:
        with self._at(path, "write") as bucket:
            return bucket.create(path, bytes(data), attributes=_metadata(path))

    def replace(self, path: str, data: Bytes) -> None:
        with self._at(path, "write") as bucket:
            bucket.put(path, bytes(data), attributes=_metadata(path))

    def sync(self, paths: Iterable[str]) -> None:
        """S3 has made an object durable by the time it answers."""

    def read(self, path: str) -> bytes:
        with self._at(path, "read") as bucket:
            return bytes(bucket.get(path).bytes())

    def read_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> list[Bytes]:
        starts, ends = zip(*ranges, strict=True)
        with self._at(path, "read") as bucket:
            return [bytes(piece) for piece in bucket.get_ranges(path, starts=starts, ends=ends)]

    def size(self, path: str) -> int:
        with self._at(path, "read") as bucket:
            return bucket.head(path)["size"]

    def names(self, folder: str = "") -> list[str]:
        with self._at(folder, "list") as bucket:
            found = bucket.list_with_delimiter(folder or None)
        paths = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
        if not folder and not any(paths):
            self._refuse_if_stored_elsewhere()
        return [path.rpartition("/")[2] for path in paths if path != folder]

    def walk(self, folder: str) -> Iterator[StoredFile]:
        with self._at(folder, "list") as bucket:
            for page in bucket.list(folder, chunk_size=1000):
                for entry in page:
                    yield StoredFile(entry["path"], entry["size"], entry["last_modified"].timestamp())

    def delete(self, paths: Iterable[str]) -> None:
        if paths := list(paths):
            with self._at(paths[0], "delete") as bucket:
                bucket.delete(paths)

    def exists(self) -> bool:
        """A prefix is nothing in itself, so there is nothing to make or to remove."""
        return True

    def delete_partial_files(self, folders: Iterable[str]) -> None:
        """An object appears whole or not at all."""

    def delete_empty_folders(self, including_itself: bool) -> None:
        """S3 has no folders."""

    def _refuse_if_stored_elsewhere(self) -> None:
        """Say where an index is that went astray because its prefix was parsed as a URL.

        It is not opened from there: `run#1` and `run#2` both went to `run`, so it may be another's.
        """
        url = urlsplit(self.location.rstrip(" "))
        parsed = f"s3://{url.netloc}{unquote(url.path)}".rstrip("/")
        if parsed == self.location:
            return
        try:
            with as_os_errors():
                marker = connect(parsed).get(MARKER)
        except (OSError, InputError):
            return
        if _LITERAL_PREFIX not in marker.attributes:
            raise StoreError(
                f"there is no index at {self.location}, but an earlier release of twindex read that name as "
                f"{parsed}, where there is one. Give that as INDEX, or move its objects to {self.location}/. "
                "For a new index, choose another name"
            )

    @contextmanager
    def _at(self, path: str, verb: str) -> Iterator[RetryingStore]:
        """The connection, with failures reported as "cannot <verb> <path>"."""
        try:
            with as_os_errors():
                yield connect(self.location)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb == "read":
                raise
            raise StoreError(f"cannot {verb} {self.location}/{path}: {error.strerror}") from None


def _metadata(path: str) -> dict[str, str]:
    return {_LITERAL_PREFIX: "true"} if path == MARKER else {}
