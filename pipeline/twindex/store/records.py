"""What a manifest says about each array and group of arrays."""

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


FileSums = dict[str, FileSum]
"""The size and checksum of each file, by its path in the index."""


class StoredArray(Record):
    """A Zarr array that is cut along its first axis only: into shards, and those into checksummed chunks."""

    path: str
    shape: tuple[int, ...]
    dtype: str  # a NumPy name, or TEXT
    chunk_rows: int
    shard_rows: int
    # Only in format 1, whose manifests list every file.
    shards: dict[int, FileSum] | None = None
    metadata: FileSum | None = None

    @classmethod
    def plan(cls, path: str, shape: tuple[int, ...], dtype: str, shard_rows: int | None = None) -> Self:
        """Lay out a new array. `shard_rows` is a power of two, or None for one shard."""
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
        return -(-self.rows // self.shard_rows) if math.prod(self.shape) else 0

    @property
    def tagged(self) -> bool:
        """Whether each chunk is followed by a tag that says where it belongs. Format 1 has none."""
        return self.shards is None

    def shard_span(self, shard: int) -> slice:
        return slice(shard * self.shard_rows, min(self.rows, (shard + 1) * self.shard_rows))

    def shard_path(self, shard: int) -> str:
        return f"{self.path}/c.{shard}" + ".0" * (len(self.shape) - 1)


class ArrayGroup(Record):
    """A Zarr group. Its files' checksums are in a file beside it, which keeps the manifest small."""

    path: str
    arrays: dict[str, StoredArray]
    checksums: FileSum | None = None  # of the file at `checksums_path`; format 1 has none
    bytes: int | None = None  # of all its files; format 1 lists them instead
    metadata: FileSum | None = None  # only in format 1

    @property
    def checksums_path(self) -> str:
        return checksums_path(self.path)

    def paths(self) -> Iterator[str]:
        """Every file of the group. This reads nothing."""
        if self.checksums:
            yield self.checksums_path
        yield f"{self.path}/{METADATA}"
        for array in self.arrays.values():
            yield f"{array.path}/{METADATA}"
            yield from map(array.shard_path, range(array.shard_count))

    def listed_sums(self) -> FileSums:
        """The checksums that stand in the manifest itself: in format 1 all, and later only one."""
        sums = {self.checksums_path: self.checksums, f"{self.path}/{METADATA}": self.metadata}
        for array in self.arrays.values():
            sums[f"{array.path}/{METADATA}"] = array.metadata
            sums |= {array.shard_path(shard): each for shard, each in (array.shards or {}).items()}
        return {path: each for path, each in sums.items() if each}

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return self.bytes or sum(size for size, _ in self.listed_sums().values())


def checksums_path(group_path: str) -> str:
    return f"{group_path}.checksums.json"


def power_of_two(limit: int) -> int:
    """The largest power of two up to `limit`, and at least 1."""
    return 1 << max(1, limit).bit_length() - 1


def damage(files: Files, path: str, problem: str) -> DamageError:
    return DamageError(f"{files.location}/{path}", problem)


def write_once(files: Files, path: str, data: Bytes) -> FileSums:
    """Write a file that never changes. A task that runs twice finds its own bytes there."""
    written = FileSum.of(data)
    if not files.create(path, data) and FileSum.of(files.read(path)) != written:
        raise StoreError(
            f"a repeated task gave other bytes for {files.location}/{path}, as its source changed "
            "or its workers differ. Run again: finished work is kept"
        )
    return {path: written}


def read_checked(files: Files, path: str, expected: FileSum) -> bytes:
    """Read a whole file, and raise `DamageError` unless it is the one that was written."""
    try:
        data = files.read(path)
    except FileNotFoundError:
        raise damage(files, path, "is missing") from None
    if len(data) != expected.size:
        raise damage(files, path, wrong_size(len(data), expected.size))
    if FileSum.of(data) != expected:
        raise damage(files, path, "fails its checksum")
    return data


def wrong_size(found: int, expected: int) -> str:
    return f"has {found:,} bytes in place of {expected:,}"
