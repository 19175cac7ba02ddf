"""A feature file as a source."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.numerics import Array
from twindex.sources.listing import UNKNOWN_STAMP, Listing, stamp_of
from twindex.sources.matrices import Matrix, open_hdf5, open_npy
from twindex.sources.trees import open_tree

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy")
_SPAN_BYTES = 32 << 20


def split_dataset(location: str) -> tuple[str, str | None]:
    """`x.h5::name` as the file and the dataset in it."""
    match = re.fullmatch(r"(.*\.(?:h5|hdf5?))::(.+)", location, re.IGNORECASE | re.DOTALL)
    return (match[1], match[2]) if match else (location, None)


def is_feature_file(location: str) -> bool:
    return split_dataset(location)[0].lower().endswith(_SUFFIXES)


@dataclass(frozen=True)
class FeatureSource:
    """An item's place is its row."""

    path: str
    dataset: str | None = None
    one_row: bool = False  # a 1-D array is one row, as suits a query

    @property
    def location(self) -> str:
        return f"{self.path}::{self.dataset}" if self.dataset else self.path

    def scan(self) -> Listing:
        stamp = self.stamp()
        with self._matrix() as matrix:
            keys, labels = matrix.column("ids"), matrix.column("labels")
        if keys is None:
            keys = [str(row) for row in range(matrix.rows)]
        elif len(set(keys)) < len(keys):
            key, count = Counter(keys).most_common(1)[0]
            raise InputError(
                f"{self.location} has repeated ids: {key!r} occurs {count} times; ids must differ"
            )
        trusted = stamp != UNKNOWN_STAMP and not matrix.borrowed
        return Listing(
            keys=keys,
            places=np.arange(matrix.rows),
            stamps=np.full(
                matrix.rows, stamp_of(stamp, self.dataset) if trusted else UNKNOWN_STAMP, np.uint64
            ),
            links=np.zeros(matrix.rows, bool),
            labels=labels,
            file_stamp=stamp,
        )

    def stamp(self) -> int:
        try:
            return open_tree(self.path).stamp("")
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None

    def row_type(self) -> tuple[int, str]:
        """The width and the NumPy type of the rows."""
        with self._matrix() as matrix:
            return matrix.width, matrix.dtype.name

    def exists(self, place: Any) -> bool:
        try:
            self.stamp()
        except InputError:
            return False
        return True

    def read(self, rows: Array) -> Array:
        """The ascending `rows`, read in slices."""
        with self._matrix() as matrix:
            values = np.empty((len(rows), matrix.width), matrix.dtype)
            reach = max(1, _SPAN_BYTES // (matrix.width * matrix.dtype.itemsize))
            done = 0
            while done < len(rows):
                first = int(rows[done])
                end = int(np.searchsorted(rows, first + reach))
                span = matrix.read(first, int(rows[end - 1]) + 1)
                values[done:end] = span if len(span) == end - done else span[rows[done:end] - first]
                done = end
        return values

    @contextmanager
    def _matrix(self) -> Iterator[Matrix]:
        try:
            with open_tree(self.path).open("") as file:
                if self.path.lower().endswith(".npy"):
                    opened = open_npy(file, self.path, self.one_row)
                else:
                    # Given a path, HDF5 can follow virtual datasets and links to other files.
                    opened = open_hdf5(file if is_s3(self.path) else self.path, self.path, self.dataset)
                with opened as matrix:
                    yield matrix
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror or error}") from None


def row_hashes(features: Array) -> Array:
    """(n, 16) uint8 content hashes. The type is part of the content, as it gives the bytes their meaning."""
    seed = xxh3_64_intdigest(features.dtype.name.encode())
    digests = b"".join([xxh3_128_digest(row, seed) for row in features.view(np.uint8)])
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)
