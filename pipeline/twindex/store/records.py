"""What the store remembers of each file, array and group that it wrote."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from xxhash import xxh3_64_hexdigest

from twindex.errors import DamageError, StoreError
from twindex.store.files import Bytes, Files

TEXT = "string"
METADATA = "zarr.json"
_CHUNK_BYTES = 16_384
_TEXT_CHUNK_ROWS = 1024


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class FileSum(NamedTuple):
    size: int
    checksum: str  # XXH3-64, in hex

    @classmethod
    def of(cls, data: Bytes) -> "FileSum":
        return cls(len(data), xxh3_64_hexdigest(data))


class Layout(Record):
    """A Zarr array that is cut along its first axis only: into shards, and those into checksummed chunks."""

    path: str
    shape: tuple[int, ...]
    dtype: str  # a NumPy name, or TEXT
    chunk_rows: int
    shard_rows: int

    @classmethod
    def plan(cls, path: str, shape: tuple[int, ...], dtype: str, shard_rows: int | None = None) -> Self:
        """`shard_rows` is a power of two. Without it the array is one shard."""
        if dtype == TEXT:
            chunk_rows = _TEXT_CHUNK_ROWS
        else:
            chunk_rows = power_of_two(_CHUNK_BYTES // max(1, math.prod(shape[1:]) * np.dtype(dtype).itemsize))
        if shard_rows is None:
            chunk_rows = min(chunk_rows, max(1, shape[0]))
            shard_rows = max(1, -(-shape[0] // chunk_rows)) * chunk_rows
        chunk_rows = min(chunk_rows, shard_rows)
        return cls(path=path, shape=shape, dtype=dtype, chunk_rows=chunk_rows, shard_rows=shard_rows)

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def shard_count(self) -> int:
        return -(-self.rows // self.shard_rows)

    def shard_span(self, shard: int) -> slice:
        return slice(shard * self.shard_rows, min(self.rows, (shard + 1) * self.shard_rows))

    def shard_path(self, shard: int) -> str:
        return f"{self.path}/c.{shard}" + ".0" * (len(self.shape) - 1)


class StoredArray(Layout):
    shards: dict[int, FileSum]
    metadata: FileSum | None = None  # only an array that will be published has a zarr.json

    def files(self) -> Iterator[tuple[str, FileSum]]:
        if self.metadata:
            yield f"{self.path}/{METADATA}", self.metadata
        for shard, expected in self.shards.items():
            yield self.shard_path(shard), expected


class Group(Record):
    path: str
    metadata: FileSum
    arrays: dict[str, StoredArray]

    def files(self) -> Iterator[tuple[str, FileSum]]:
        yield f"{self.path}/{METADATA}", self.metadata
        for array in self.arrays.values():
            yield from array.files()


def power_of_two(limit: int) -> int:
    """The largest power of two up to `limit`, and at least 1."""
    return 1 << max(1, limit).bit_length() - 1


def damage(files: Files, path: str, problem: str) -> DamageError:
    return DamageError(f"{files.location}/{path}", problem)


def write_once(files: Files, path: str, data: Bytes) -> FileSum:
    """Write a file that never changes. A task that runs twice finds its own bytes there."""
    written = FileSum.of(data)
    if not files.create(path, data) and FileSum.of(files.read(path)) != written:
        raise StoreError(
            f"a repeated task gave other bytes for {files.location}/{path}, as its source changed "
            "or its workers differ. Run again: finished work is kept"
        )
    return written
