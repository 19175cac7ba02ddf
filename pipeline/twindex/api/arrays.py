"""An array in memory as a source.

Workers may be on other machines, and the one place that all of them must see is the index. So the array is
written there in parts, in the work folder of a run of its own, and is deleted when the build ends.
"""

import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from twindex.errors import InputError, StoreError
from twindex.numerics import Array
from twindex.sources import FeatureSource, SourceOptions
from twindex.sources.ids.layouts import with_ids
from twindex.sources.matrices.base import check_table
from twindex.sources.options import NO_OPTIONS
from twindex.sources.trees import open_tree
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.runs import Run, live_leases, start_run
from twindex.tensors import as_array
from twindex.wording import counted

ARRAY = "<array>"
ARRAY_WITH_IDS = "<array with ids>"
"""What an index records as its source."""

_FOLDER = "array"
_PART_VALUES = 16 << 20
_PART_ROWS = 262_144


def is_array(source: object) -> bool:
    """Whether something given as a source holds rows of numbers, and not a path or several."""
    if isinstance(source, str | bytes | os.PathLike):
        return False
    if isinstance(source, Sequence):
        return any(
            isinstance(row, Sequence) or hasattr(row, "__array__") for row in source[:1] if not _is_path(row)
        )
    return hasattr(source, "__array__") or hasattr(source, "shape")


def listed_ids(source: object, ids: Any, old: Manifest | None) -> Any:
    """`ids` if it holds the ids themselves; None if it is None or the path of their file.

    A file of ids is remembered, but a list cannot be. So one that is left out is an error.
    """
    if ids is None and old and old.source == ARRAY_WITH_IDS and is_array(source):
        raise InputError(
            "this index was built from an array with ids; pass `ids` again, "
            'or ids="none" to make the row numbers its keys'
        )
    if ids is None or _is_path(ids):
        return None
    if not is_array(source):
        raise InputError("a sequence of ids goes only with an array; for a file, save the ids to one as well")
    return ids


@contextmanager
def copied_array(
    array: Any, ids: Any, options: SourceOptions, files: Files, old: Manifest | None
) -> Iterator[FeatureSource]:
    """The (items, dimensions) `array` as a source that workers can read.

    `ids` has an entry for each row. Without it, the file of `options.ids` or the row numbers give the keys.
    Only one part at a time is converted, so the array may be a memory map, or lie on a GPU.
    """
    rows, width = _shape(array)
    if ids is not None:
        ids = _one_for_each(ids, rows)
    step = max(1, min(_PART_ROWS, _PART_VALUES // width))
    with start_run(files, old.version if old else 0) as run:
        try:
            _delete_abandoned_copies(files)
            names = [f"{number:06}.npy" for number in range(-(-rows // step))]
            for name, start in zip(names, range(0, rows, step), strict=True):
                values = _rows_of(array, start, start + step)
                if values.shape[1:] != (width,):
                    raise InputError(
                        "the array's values are not a table of numbers: their rows differ in length"
                    )
                _write_part(run, name, values)
                if not options.ids:
                    _write_ids(run, name, range(start, start + len(values)), ids)
            folder = f"{files.location}/{run.work(_FOLDER)}"
            parts = tuple(map(open_tree(folder).file, names))
            source = FeatureSource(folder, parts, alias=ARRAY if ids is None else ARRAY_WITH_IDS)
            if options.ids:
                yield with_ids(source, options)
            else:
                named = with_ids(source, replace(NO_OPTIONS, ids=folder))
                yield replace(named, id_origin="" if ids is None else "`ids`", remarks=())
        finally:
            with suppress(StoreError):
                run.drop_partials()
                run.discard()


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _shape(array: Any) -> tuple[int, int]:
    """Refuses what is no table of numbers, by its first row."""
    shape = tuple(array.shape if hasattr(array, "shape") else [len(array)])
    if not shape or not shape[0]:
        raise InputError(f"the array has shape {shape}, so there is nothing to index")
    first: Array = np.empty(())
    with suppress(TypeError, RuntimeError):
        first = _rows_of(array, 0, 1)
    if not first.ndim:  # a sparse matrix either cannot be sliced, or becomes a single object
        raise InputError(f"a {type(array).__name__} cannot be read as numbers; pass a dense array")
    check_table("the array", (shape[0], *first.shape[1:]), first.dtype)
    return shape[0], first.shape[1]


def _rows_of(array: Any, start: int, stop: int) -> Array:
    return as_array(array[start:stop], "the array's values")


def _one_for_each(ids: Any, rows: int) -> Any:
    """The ids as something that can be sliced."""
    if isinstance(ids, set | frozenset) or not isinstance(ids, Iterable):
        raise InputError(f"ids must be a sequence in the order of the rows, not {type(ids).__name__}")
    if not (isinstance(ids, Sequence) or hasattr(ids, "__array__")):
        ids = list(ids)
    if len(ids) != rows:
        raise InputError(
            f"there are {counted(len(ids), 'id')}, but the array has {counted(rows, 'row')}; "
            "give one id for each row, in the same order"
        )
    return ids


def _write_part(run: Run, name: str, values: Array) -> None:
    check_table("the array", values.shape, values.dtype)
    np.save(file := io.BytesIO(), np.ascontiguousarray(values))
    run.files.create(run.work(f"{_FOLDER}/{name}"), file.getbuffer())


def _write_ids(run: Run, name: str, rows: range, ids: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    some = rows if ids is None else ids[rows.start : rows.stop]
    if not isinstance(some, Sequence):
        some = some.tolist() if hasattr(some, "tolist") else np.asarray(some)
    texts = pa.array(
        [_id_bytes(value, row) for row, value in zip(rows, some, strict=True)], pa.large_binary()
    )
    pq.write_table(pa.table({"id": texts}), file := io.BytesIO(), use_dictionary=False)
    run.files.create(run.work(f"{_FOLDER}/{name}.parquet"), file.getbuffer())


def _id_bytes(value: Any, row: int) -> bytes:
    """An id as text in UTF-8. A whole float loses its `.0`, as pandas makes floats of integers."""
    if not isinstance(value, str | int):
        value = value.tolist() if hasattr(value, "tolist") else value  # a scalar of NumPy or PyTorch
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(value, float):
            value = int(value) if value.is_integer() else None if math.isnan(value) else value
    if isinstance(value, list) or value is None or type(value).__name__ == "NAType" or value in ("", b""):
        raise InputError(f"the id of row {row:,} is {value!r:.40}; give each row one number or text")
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")


def _delete_abandoned_copies(files: Files) -> None:
    """Those of drivers that were killed. Runs are listed first, so none that begins meanwhile is taken."""
    runs = [Run(files, name) for name in files.names("work")]
    running = {lease.run for lease in live_leases(files)}
    for run in runs:
        if run.name not in running:
            files.delete([entry.path for entry in files.walk(run.work(_FOLDER))])
