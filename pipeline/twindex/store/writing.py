"""Writing Zarr arrays: each shard by exactly one task, and the metadata once all shards exist."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from twindex.numerics import Array
from twindex.store.files import Files
from twindex.store.records import METADATA, TEXT, FileSum, Group, Layout, StoredArray, write_once
from twindex.store.shards import pack


def write_shard(files: Files, layout: Layout, shard: int, values: Array | Sequence[str]) -> FileSum:
    span = layout.shard_span(shard)
    if len(values) != span.stop - span.start:
        raise ValueError(f"{len(values)} rows do not fill {layout.shard_path(shard)}")
    return write_once(files, layout.shard_path(shard), pack(layout, values))


def write_shards(
    files: Files, layouts: Mapping[str, Layout], shard: int, columns: Mapping[str, Array | Sequence[str]]
) -> dict[str, StoredArray]:
    """The same shard of several arrays, side by side: most of the time goes in waiting for the disk or S3."""
    with ThreadPoolExecutor(len(columns)) as pool:
        sums = pool.map(lambda name: write_shard(files, layouts[name], shard, columns[name]), columns)
        return {name: stored(layouts[name], {shard: each}) for name, each in zip(columns, sums, strict=True)}


def stored(layout: Layout, shards: Mapping[int, FileSum]) -> StoredArray:
    """The array made of these shards, which can be read although it has no metadata yet."""
    return StoredArray(**layout.model_dump(include=set(Layout.model_fields)), shards=dict(shards))


def write_array(files: Files, path: str, values: Array) -> StoredArray:
    """A small array, as one shard. A scalar is stored as one row."""
    values = np.atleast_1d(values)
    layout = Layout.plan(path, values.shape, values.dtype.name)
    return stored(layout, {0: write_shard(files, layout, 0, values)} if values.size else {})


def write_group(files: Files, path: str, arrays: Mapping[str, Array]) -> Group:
    written = {name: write_array(files, f"{path}/{name}", values) for name, values in arrays.items()}
    return seal_group(files, path, written)


def seal_group(files: Files, path: str, arrays: Mapping[str, StoredArray]) -> Group:
    """Write the Zarr metadata of a group whose arrays are complete."""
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
    sums = {name: write_once(files, f"{path}/{name}", text.to_bytes()) for name, text in documents.items()}
    sealed = {
        name: array.model_copy(update={"metadata": sums[f"{name}/{METADATA}"]})
        for name, array in arrays.items()
    }
    return Group(path=path, metadata=sums[METADATA], arrays=sealed)
