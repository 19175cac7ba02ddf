"""The index as workers get it."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from twindex import descriptors
from twindex.cluster.executor import Executor, Future
from twindex.numerics import Array
from twindex.search.index import Index
from twindex.search.snapshot import Snapshot
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.reading import read_group
from twindex.store.runs import check_visible
from twindex.store.versions import manifest_path

_CACHE_BYTES = 768 << 20  # for each worker


@dataclass(frozen=True)
class SharedIndex:
    """Each worker opens it once."""

    files: Files
    manifest: Manifest

    @cached_property
    def index(self) -> Index:
        return Index(self.files, self.manifest, _CACHE_BYTES)

    @cached_property
    def descriptor(self) -> descriptors.Descriptor:
        assert self.manifest.descriptor
        name = self.index.snapshot.settings.descriptor
        return descriptors.load(name, read_group(self.files, self.manifest.descriptor))


def share_index(executor: Executor, snapshot: Snapshot) -> Future:
    executor.require(partial(check_visible, snapshot.files, manifest_path(snapshot.manifest.version)))
    return executor.share("read-index", SharedIndex(snapshot.files, snapshot.manifest))


def column(snapshot: Snapshot, name: str, rows: Array) -> Array:
    """One stored array's values for those rows."""
    return snapshot.columns.take(snapshot.columns.readers(name), rows)


def nearest(index: Index, vectors: Array, k: int) -> tuple[Array, Array]:
    """(n, k) distances and rows from the index's default search, on one thread. k may come out smaller."""
    k = min(k, len(index))
    if not (k and len(vectors)):
        return np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
    return index.rankings.by_distance(vectors, k, 1)


def content_numbers(hashes: Array) -> Array:
    """For (n, 16) content hashes, (n,) numbers that are equal where those are."""
    numbers: Array = np.unique(np.ascontiguousarray(hashes).view("V16")[:, 0], return_inverse=True)[1]
    return numbers


def best_of_each(contents: Array, ranked: Array) -> Array:
    """For every item, the first of the `ranked` items that has its content, or -1 if none has."""
    best = np.full(len(contents), -1)
    found, firsts = np.unique(contents[ranked], return_index=True)
    best[found] = ranked[firsts]
    return best[contents]
