"""A version's items as one HDF5 file, which is itself a source."""

import secrets
from contextlib import suppress
from pathlib import Path

import numpy as np

from twindex.errors import InputError
from twindex.locations import DEFAULT_DATASET
from twindex.progress import Progress
from twindex.store.columns import Columns
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.records import TEXT

_SLAB_BYTES = 32 << 20


def export(files: Files, manifest: Manifest, target: Path, overwrite: bool, progress: Progress) -> None:
    """The file appears only once it is complete."""
    import h5py

    if target.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"{target} must end in .h5 or .hdf5")
    columns = Columns(files, manifest.segments)
    step = min(65_536, max(1, _SLAB_BYTES // manifest.segments[0].array("features").row_bytes))
    partial = target.with_name(f".twindex-{secrets.token_hex(8)}.tmp")
    try:
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists; choose another name, or add --overwrite")
        # Through a Python file, a full disk is an OSError that says so.
        with partial.open("x+b") as handle, h5py.File(handle, "w") as file:
            with progress.stage("export", manifest.items) as advance:
                readers = {name: columns.readers(name) for name in ("keys", "labels", "codes", "features")}
                for name, (first, *_) in readers.items():
                    dtype = h5py.string_dtype() if first.array.dtype == TEXT else first.dtype
                    file.create_dataset(name, (manifest.items, *first.array.shape[1:]), dtype)
                for start in range(0, manifest.items, step):
                    rows = columns.rows[start : start + step]
                    for name, parts in readers.items():
                        file[name][start : start + len(rows)] = columns.take(parts, rows)
                    advance(len(rows))
            file["ids"] = file["keys"]
            file.attrs[DEFAULT_DATASET] = "features"
            file["codes"].attrs["bits"] = np.int64(manifest.settings["bits"])
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}; choose another place") from None
    finally:
        with suppress(OSError):
            partial.unlink()
