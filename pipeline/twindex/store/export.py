"""A version's items as one Parquet or HDF5 file."""

import json
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import BinaryIO

import numpy as np

from twindex.errors import InputError
from twindex.locations import DEFAULT_DATASET
from twindex.numerics import Array
from twindex.numerics.scaling import unit_rows
from twindex.progress import Progress
from twindex.store.columns import Columns
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.metadata import Metadata
from twindex.store.output import write_output

_SLAB_BYTES = 32 << 20
_SLAB_ROWS = 65_536


class _Items:
    """A version's items, a slab of rows at a time."""

    def __init__(self, files: Files, manifest: Manifest, advance: Callable[[int], None]) -> None:
        self.manifest, self._advance = manifest, advance
        self._columns = Columns(files, manifest.segments)
        self.metadata = Metadata(manifest, self._columns)
        names = "keys", "labels", "codes", "features", "vectors"
        self._readers = {name: self._columns.readers(name) for name in names}

    def slabs(self) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Each slab's rows and arrays. An index without items has one slab, which is empty."""
        step = min(_SLAB_ROWS, max(1, _SLAB_BYTES // self._readers["features"][0].array.row_bytes))
        for start in range(0, max(1, self.manifest.items), step):
            rows = self._columns.rows[start : start + step]
            arrays = {name: self._columns.take(readers, rows) for name, readers in self._readers.items()}
            yield rows, arrays | {"vectors": self._as_searched(arrays["vectors"])}
            self._advance(len(rows))

    def _as_searched(self, vectors: Array) -> Array:
        """float32 unless that would round them. For the cosine they get length 1, so L2 ranks them alike."""
        kind = np.promote_types(vectors.dtype, np.float32)
        return (unit_rows(vectors) if self.manifest.settings["metric"] == "cosine" else vectors).astype(kind)


def export(files: Files, manifest: Manifest, target: str, overwrite: bool, progress: Progress) -> None:
    """`target` is an absolute path or a URL, whose suffix decides the format. It appears once complete."""
    writers = {".parquet": _write_parquet, ".h5": _write_hdf5, ".hdf5": _write_hdf5}
    if (write := writers.get(PurePath(target).suffix.lower())) is None:
        raise InputError(f"{target} must end in .parquet, .h5 or .hdf5")

    def write_items(handle: BinaryIO) -> None:
        with progress.stage("export", manifest.items) as advance:
            write(handle, _Items(files, manifest, advance))

    write_output(target, overwrite, write_items)


def _write_hdf5(handle: BinaryIO, items: _Items) -> None:
    import h5py

    with h5py.File(handle, "w") as file:
        start = 0
        for rows, arrays in items.slabs():
            for name, values in arrays.items():
                if name not in file:
                    dtype = h5py.string_dtype() if values.dtype == object else values.dtype
                    file.create_dataset(name, (items.manifest.items, *values.shape[1:]), dtype)
                file[name][start : start + len(rows)] = values
            start += len(rows)
        file["ids"] = file["keys"]
        file.attrs[DEFAULT_DATASET] = "features"
        file["codes"].attrs["bits"] = np.int64(items.manifest.settings["bits"])


def _write_parquet(handle: BinaryIO, items: _Items) -> None:
    """A row group for each slab."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def lists(matrix: Array) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])

    def as_table(rows: Array, arrays: dict[str, Array]) -> pa.Table:
        code_type, codes = pa.binary(arrays["codes"].shape[1]), pa.py_buffer(arrays["codes"])
        columns = {
            "key": pa.array(arrays["keys"], pa.string()),
            "label": pa.array(arrays["labels"], pa.string(), mask=arrays["labels"] == ""),
            "code": pa.Array.from_buffers(code_type, len(rows), [None, codes]),
            "vector": lists(arrays["vectors"]),
            "features": lists(arrays["features"]),
        }
        metadata = items.metadata.take_once(rows, list(items.metadata.types))
        for name, values in zip(metadata.column_names, metadata.columns, strict=True):
            while name in columns:
                name += "_"
            columns[name] = values
        return pa.table(columns)

    manifest = items.manifest
    facts = {"version": manifest.version} | {name: manifest.settings[name] for name in ("metric", "bits")}
    tables = (as_table(*slab) for slab in items.slabs())
    first = next(tables)
    schema = first.schema.with_metadata({"twindex": json.dumps(facts)})
    with pq.ParquetWriter(handle, schema, use_dictionary=["label", *schema.names[5:]]) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
