"""Features as a source: one file, or a folder of parts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.numerics import Array
from twindex.sources.keys import key_of
from twindex.sources.listing import UNKNOWN_STAMP, Listing, stamp_of
from twindex.sources.matrices import Matrix, open_hdf5, open_npy
from twindex.sources.trees import File, open_tree

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy")
_SPAN_BYTES = 32 << 20
_ROW_BITS = 40


def is_feature_file(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


@dataclass(frozen=True)
class FeatureSource:
    """An item's place is its part's number, followed by 40 bits for its row."""

    path: str
    parts: tuple[File, ...]  # as they were when the source was opened; a single file's path is ""
    dataset: str | None = None
    one_row: bool = False  # a 1-D array is one row, as suits a query

    @property
    def location(self) -> str:
        return f"{self.path}::{self.dataset}" if self.dataset else self.path

    def scan(self, labelled: bool = True) -> Listing:
        """The file's own labels are read, and must fit its rows, only if `labelled`."""
        keys: list[str] = []
        labels: list[str] = []
        places, stamps, label_table = [], [], False
        for number, part in enumerate(self.parts):
            with self._matrix(part) as matrix:
                ids, prefix = matrix.column("ids"), f"{key_of(part.path)}/" if part.path else ""
                keys += [f"{prefix}{row}" for row in range(matrix.rows)] if ids is None else ids
                labels += (matrix.column("labels") if labelled else None) or [""] * matrix.rows
                label_table |= labelled and matrix.label_table
            trusted = part.stamp != UNKNOWN_STAMP and not matrix.borrowed
            stamp = stamp_of(part.stamp, part.path, self.dataset) if trusted else UNKNOWN_STAMP
            places.append(np.arange(matrix.rows) + (number << _ROW_BITS))
            stamps.append(np.full(matrix.rows, stamp, np.uint64))
        if len(set(keys)) < len(keys):
            key, count = Counter(keys).most_common(1)[0]
            raise InputError(
                f"{self.location} has repeated ids: {key!r} occurs {count} times; ids must differ"
            )
        return Listing(
            keys=keys,
            places=np.concatenate(places),
            stamps=np.concatenate(stamps),
            links=np.zeros(len(keys), bool),
            labels=labels if any(labels) else None,
            remarks=[f"The `labels` in {self.path} are not used: an item can have only one label."]
            if label_table
            else [],
        )

    @cached_property
    def row_type(self) -> tuple[int, str]:
        """The width of the rows, and a NumPy type that holds those of every part."""
        widths, types = {}, set()
        for part in self.parts:
            with self._matrix(part) as matrix:
                widths[matrix.width] = part.path
                types.add(matrix.dtype)
        if len(widths) > 1:
            sizes = ", ".join(f"{path} has {width:,}" for width, path in list(widths.items())[:5])
            raise InputError(f"the parts in {self.path} differ in their dimensions: {sizes}")
        return next(iter(widths)), np.result_type(*types).name

    def exists(self, place: Any) -> bool:
        try:
            open_tree(self.path).file(self.parts[place >> _ROW_BITS].path)
        except OSError:
            return False
        return True

    def read(self, places: Array) -> Array:
        """The rows at the ascending `places`, read in slices."""
        width, dtype = self.row_type
        values = np.empty((len(places), width), dtype)
        reach = max(1, _SPAN_BYTES // (width * values.itemsize))
        done = 0
        for number in np.unique(places >> _ROW_BITS).tolist():
            rows = places - (number << _ROW_BITS)
            with self._matrix(self.parts[number]) as matrix:
                while done < len(rows) and rows[done] >> _ROW_BITS == 0:
                    first = int(rows[done])
                    end = int(np.searchsorted(rows, first + reach))
                    span = matrix.read(first, int(rows[end - 1]) + 1)
                    values[done:end] = span if len(span) == end - done else span[rows[done:end] - first]
                    done = end
        return values

    @contextmanager
    def _matrix(self, part: File) -> Iterator[Matrix]:
        tree, name = open_tree(self.path), f"{self.path}/{part.path}" if part.path else self.path
        try:
            with tree.open(part.path) as file:
                if name.lower().endswith(".npy"):
                    opened = open_npy(file, name, self.one_row)
                else:
                    # Given a path, HDF5 can follow virtual datasets and links to other files.
                    opened = open_hdf5(file if is_s3(name) else name, name, self.dataset)
                try:
                    with opened as matrix:
                        yield matrix
                finally:
                    # In a file that has changed, rows may belong to other keys.
                    if part.stamp not in (UNKNOWN_STAMP, tree.file(part.path).stamp):
                        raise InputError(f"{name} changed while it was read; run again once it is complete")
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror or error}") from None


def row_hashes(features: Array) -> Array:
    """(n, 16) uint8 content hashes. The type is part of the content, as it gives the bytes their meaning."""
    seed = xxh3_64_intdigest(features.dtype.name.encode())
    digests = b"".join([xxh3_128_digest(row, seed) for row in features.view(np.uint8)])
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)
