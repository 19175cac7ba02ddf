"""A source in S3."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from errno import ENOENT
from typing import Any, BinaryIO

from obstore.store import S3Store

from twindex.locations import MARKER
from twindex.s3 import as_os_errors, connect
from twindex.sources.keys import utf8_name
from twindex.sources.listing import stamp_of
from twindex.sources.trees import File, is_ignored

_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class BucketTree:
    root: str

    def is_folder(self) -> bool:
        with as_os_errors():
            if next(iter(connect(self.root).list(chunk_size=1)), None):
                return True
        if self.root.count("/") == 2:
            raise FileNotFoundError(ENOENT, "No such object")
        self.file("")
        return False

    def walk(self) -> Iterator[File]:
        with as_os_errors():
            pages = connect(self.root).list(chunk_size=1000)
            # Consoles mark a folder with an empty object, which is listed under the folder's own name.
            files = [
                File(utf8_name(entry["path"]), _stamp(entry))
                for page in pages
                for entry in page
                if entry["path"]
            ]
        indexes = tuple(
            file.path.removesuffix(MARKER) for file in files if f"/{file.path}".endswith(f"/{MARKER}")
        )
        for file in files:
            if not file.path.startswith(indexes) and not any(map(is_ignored, file.path.split("/"))):
                yield file

    def file(self, path: str) -> File:
        bucket, name = self._object(path)
        with as_os_errors():
            return File(path, _stamp(bucket.head(name)))

    def entry(self, path: str) -> str:
        return path

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(_Object(*self._object(path)), _BUFFER_BYTES)

    def _object(self, path: str) -> tuple[S3Store, str]:
        if path:
            return connect(self.root), os.fsencode(path).decode()
        folder, _, name = self.root.rpartition("/")
        return connect(folder), name


def _stamp(entry: Any) -> int:
    return stamp_of(entry["size"], entry["e_tag"] or entry["last_modified"].timestamp())


class _Object(io.RawIOBase):
    """Reads ranges of one state of an object: if it is replaced meanwhile, the next read fails."""

    def __init__(self, bucket: S3Store, name: str) -> None:
        with as_os_errors():
            facts = bucket.head(name)
        self._bucket, self._name, self._size, self._tag = bucket, name, facts["size"], facts["e_tag"]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._position + len(buffer))
        if end <= self._position:
            return 0
        with as_os_errors():
            options: Any = {"range": (self._position, end), "if_match": self._tag}
            data = memoryview(self._bucket.get(self._name, options=options).bytes())
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
