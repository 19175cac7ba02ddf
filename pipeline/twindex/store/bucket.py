"""An index under an S3 prefix."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from obstore.exceptions import AlreadyExistsError
from obstore.store import S3Store

from twindex.errors import StoreError
from twindex.s3 import as_os_errors, connect
from twindex.store.files import Bytes, Entry


@dataclass(frozen=True)
class BucketFiles:
    location: str

    def create(self, path: str, data: Bytes) -> bool:
        with self._at(path, "write") as bucket:
            try:
                bucket.put(path, bytes(data), mode="create")
            except AlreadyExistsError:
                return False
        return True

    def replace(self, path: str, data: Bytes) -> None:
        with self._at(path, "write") as bucket:
            bucket.put(path, bytes(data))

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
        return [path.rpartition("/")[2] for path in paths if path != folder]

    def walk(self, folder: str) -> Iterator[Entry]:
        with self._at(folder, "list") as bucket:
            for page in bucket.list(folder, chunk_size=1000):
                for entry in page:
                    yield Entry(entry["path"], entry["size"], entry["last_modified"].timestamp())

    def delete(self, paths: Iterable[str]) -> None:
        if doomed := list(paths):
            with self._at(doomed[0], "delete") as bucket:
                bucket.delete(doomed)

    @contextmanager
    def _at(self, path: str, verb: str) -> Iterator[S3Store]:
        try:
            with as_os_errors():
                yield connect(self.location)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb == "read":
                raise
            raise StoreError(f"cannot {verb} {self.location}/{path}: {error.strerror}") from None
