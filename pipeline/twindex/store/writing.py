"""Writing Zarr arrays: each shard by exactly one task, and the metadata once all shards exist."""

import json
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from twindex.numerics import Array
from twindex.store.files import Files
from twindex.store.records import TEXT, ArrayGroup, FileSum, FileSums, StoredArray, checksums_path, write_once
from twindex.store.shards import pack

Values = Array | Sequence[str]


def write_shard(files: Files, array: StoredArray, shard: int, values: Values) -> FileSums:
    span = array.shard_span(shard)
    if len(values) != span.stop - span.start:
        raise ValueError(f"{len(values)} rows do not fill {array.shard_path(shard)}")
    return write_once(files, array.shard_path(shard), pack(array, shard, values))


def write_or_keep_shard(files: Files, array: StoredArray, shard: int, values: Values) -> FileSums:
    """For values that may differ harmlessly between attempts: the first file to be written stays."""
    path, data = array.shard_path(shard), pack(array, shard, values)
    return {path: FileSum.of(data if files.create(path, data) else files.read(path))}


def write_shards(
    files: Files, arrays: Mapping[str, StoredArray], shard: int, columns: Mapping[str, Values]
) -> FileSums:
    """The same shard of several arrays, side by side: most of the time goes in waiting for the disk or S3."""
    with ThreadPoolExecutor(len(arrays)) as pool:
        return _merged(pool.map(lambda name: write_shard(files, arrays[name], shard, columns[name]), arrays))


def write_array(files: Files, path: str, values: Array) -> tuple[StoredArray, FileSums]:
    """Write a small array as one shard. A scalar is stored as one row."""
    values = np.atleast_1d(values)
    array = StoredArray.plan(path, values.shape, values.dtype.name)
    return array, write_shard(files, array, 0, values) if values.size else {}


def write_group(files: Files, path: str, arrays: Mapping[str, Array]) -> ArrayGroup:
    """Write a group of small arrays."""
    written = {name: write_array(files, f"{path}/{name}", values) for name, values in arrays.items()}
    stored = {name: array for name, (array, _) in written.items()}
    return seal_group(files, path, stored, [sums for _, sums in written.values()])


def seal_group(
    files: Files, path: str, arrays: Mapping[str, StoredArray], shard_sums: Iterable[FileSums]
) -> ArrayGroup:
    """Complete a group whose shards are all written: add its Zarr metadata and its list of checksums."""
    metadata = [write_once(files, f"{path}/{name}", text) for name, text in _zarr_metadata(arrays).items()]
    sums = _merged([*metadata, *shard_sums])
    listed = json.dumps(sums, sort_keys=True, separators=(",", ":")).encode()
    (checksums,) = write_once(files, checksums_path(path), listed).values()
    size = checksums.size + sum(each.size for each in sums.values())
    return ArrayGroup(path=path, arrays=dict(arrays), checksums=checksums, bytes=size)


def _merged(parts: Iterable[FileSums]) -> FileSums:
    return {path: each for sums in parts for path, each in sums.items()}


def _zarr_metadata(arrays: Mapping[str, StoredArray]) -> dict[str, bytes]:
    """The `zarr.json` files of a group and its arrays, by their paths in the group."""
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    documents: dict[str, Any] = {}
    group = zarr.create_group(documents)
    for name, array in arrays.items():
        row = tuple(max(1, length) for length in array.shape[1:])
        group.create_array(
            name,
            shape=array.shape,
            dtype=str if array.dtype == TEXT else array.dtype,
            chunks=(array.chunk_rows, *row),
            shards=(array.shard_rows, *row),
            compressors=[ZstdCodec(level=3), Crc32cCodec()] if array.dtype == TEXT else [Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
        )
    return {name: text.to_bytes() for name, text in documents.items()}
