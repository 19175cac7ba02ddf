"""An open index."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from twindex.checks import whole_number
from twindex.errors import DamageError, InputError, StoreError
from twindex.numerics import Array
from twindex.numerics.rows import row_problems
from twindex.search.filters import LabelFilters, RowFilter
from twindex.search.queries import Queries, QueryReader
from twindex.search.rankings import Rankings, default_cache_bytes
from twindex.search.snapshot import Snapshot
from twindex.sources.listing import Problem
from twindex.store import versions
from twindex.store.columns import TextCache
from twindex.store.files import Files
from twindex.store.manifest import Manifest

if TYPE_CHECKING:
    from PIL.Image import Image

Rank = Literal["distance", "hamming", "surrogate"]


@dataclass(frozen=True)
class Hits:
    """What `Index.search` found: a row for each query, nearest first. Ties are in the order of `keys()`."""

    keys: Array  # (queries, min(k, items)) strings
    distances: Array  # the same shape
    rows: Array  # the same shape: where each item is in the open version
    queries: list[str] | None  # the name of each query that came from a file, or each phrase
    skipped: list[Problem]  # bad items of a folder or feature file of queries
    thumbnails: list["Image | None"]  # of the queries, if they were asked for
    text: bool = False  # whether the queries are phrases


@dataclass(frozen=True)
class Matches:
    """Like `Hits`, but each query has as many results as it found."""

    keys: list[Array]
    distances: list[Array]
    rows: list[Array]
    queries: list[str] | None
    skipped: list[Problem]
    thumbnails: list["Image | None"]


class Index:
    """One version of an index, which stays the same while it is open. Threads may share it."""

    def __init__(self, files: Files, manifest: Manifest, cache_bytes: int | None = None) -> None:
        self.snapshot = Snapshot(files, manifest)
        self.rankings = Rankings(self.snapshot, _cache_size(cache_bytes))
        self.version, self.recall, self.bits = manifest.version, manifest.recall, self.snapshot.settings.bits
        self._queries, self._label_filters = QueryReader(self.snapshot), LabelFilters(self.snapshot)
        self._default_rank: Rank = "hamming" if self.snapshot.settings.supervised else "distance"
        width = manifest.segments[0].array("features").shape[1]
        self._row_shapes = (width,), (1, width)

    def __len__(self) -> int:
        return self.snapshot.manifest.items

    def __repr__(self) -> str:
        return (
            f"<twindex.Index {self.snapshot.files.location!r}, version {self.version}, {len(self):,} items>"
        )

    def keys(self) -> Array:
        """(items,) strings: the key of every item, in storage order."""
        with self.reading():
            return self.snapshot.columns.read("keys")

    def codes(self) -> Array:
        """(items, ceil(bits / 8)) uint8, in the order of `keys()`."""
        with self.reading():
            return self.snapshot.columns.read("codes")

    def labels(self) -> Array:
        """(items,) strings, in the order of `keys()`; "" for an item without a label."""
        with self.reading():
            return self.snapshot.columns.read("labels")

    def search(
        self,
        queries: Queries,
        k: int = 10,
        *,
        rank: Rank | None = None,
        exact: bool = False,
        label: str | Iterable[str] | None = None,
        threads: int | None = None,
        thumbnails: bool = False,
    ) -> Hits:
        """The k nearest items to each query.

        `queries` are paths of images, folders or feature files, or an (n, d) array of features. `rank` is
        "distance" unless the index is supervised, when it is "hamming". `exact` measures the distance to
        every item. `label` keeps to the items with that label, or with any of several.
        A large batch uses all cores, unless `threads` says otherwise.

        The result's arrays are (queries, min(k, items)). Distances are in the index's metric: L2,
        1 - cosine or the negative inner product. For "hamming" they are counts of bits, and for "surrogate"
        1 minus the paper's score.
        """
        k = whole_number("k", k, 1)
        if threads is not None:
            whole_number("threads", threads, 1)
        if rank is not None and rank not in get_args(Rank):
            raise InputError(f"there is no rank {rank!r}; choose from {', '.join(get_args(Rank))}")
        if exact and rank == "surrogate":
            raise InputError("the surrogate ranking has no exact form; leave out one of the two")
        rank = rank or ("distance" if exact else self._default_rank)
        if type(queries) is np.ndarray and queries.shape in self._row_shapes and queries.dtype.kind in "fiu":
            hits = rank == "distance" and not exact and self._search_one(queries.reshape(1, -1), k, label)
            if hits:
                return hits
        with self.reading():
            among = self._labelled(label)
            k = min(k, among.count if among else len(self))
            batch = self._queries.read(queries, thumbnails)
            vectors = self.snapshot.models.vectors(batch.features)
            if not (k and len(vectors)):
                distances, rows = np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
            elif rank == "hamming":
                distances, rows = self.rankings.by_hamming(vectors, k, threads, among)
            elif rank == "surrogate":
                distances, rows = self.rankings.by_surrogate(vectors, k, among)
            elif exact:
                distances, rows = self.rankings.exact(vectors, k, among)
            else:
                distances, rows = self.rankings.by_distance(vectors, k, threads, among)
            return Hits(self._keys[rows], distances, rows, batch.names, batch.skipped, batch.thumbnails)

    def search_text(
        self, phrases: str | Iterable[str], k: int = 10, *, label: str | Iterable[str] | None = None
    ) -> Hits:
        """The k pictures that best match each phrase, by the index's own text model.

        The ranking is by distance in the model's space, in a supervised index too. `label` and the result
        are as in `search`. A phrase that is empty, or longer than the model reads, is refused.
        """
        k = whole_number("k", k, 1)
        with self.reading():
            among, batch = self._labelled(label), self._queries.read_phrases(phrases)
            k = min(k, among.count if among else len(self))
            if k and batch.names:
                distances, rows = self.rankings.by_distance(batch.features, k, None, among)
            else:
                shape = len(batch.features), k
                distances, rows = np.empty(shape), np.empty(shape, np.int64)
            return Hits(self._keys[rows], distances, rows, batch.names, [], batch.thumbnails, text=True)

    def within(
        self,
        queries: Queries,
        radius: int,
        *,
        label: str | Iterable[str] | None = None,
        thumbnails: bool = False,
    ) -> Matches:
        """All items whose public codes differ from each query's in at most `radius` bits, nearest first.

        `queries`, `label` and `thumbnails` are as in `search`.
        """
        radius = whole_number("radius", radius, 0)
        with self.reading():
            among, batch = self._labelled(label), self._queries.read(queries, thumbnails)
            found = self.rankings.within(self.snapshot.models.vectors(batch.features), radius, among)
            distances, rows = [each for each, _ in found], [each for _, each in found]
            keys = [self._keys[each] for each in rows]
            return Matches(keys, distances, rows, batch.names, batch.skipped, batch.thumbnails)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Wrap reads of the store, so that a version that `gc` has removed is not reported as damage."""
        try:
            yield
        except DamageError:
            if self.version in versions.collected(self.snapshot.files):
                raise StoreError(
                    f"version {self.version} of {self.snapshot.files.location} was removed by gc "
                    "while it was open; reopen the index"
                ) from None
            raise

    def _search_one(self, query: Array, k: int, label: str | Iterable[str] | None) -> Hits | None:
        """`search` by distance for one row of numbers. None leaves it to the general path to refuse."""
        try:
            among = self._labelled(label)
            k = min(k, among.count if among else self.snapshot.manifest.items)
            models = self.snapshot.models
            if models.reduction and row_problems(query, self.snapshot.cosine):
                return None
            if not (k and (nearest := self.rankings.for_one(models.vectors(query), k, among))):
                return None
            return Hits(self._keys[nearest[1]], *nearest, None, [], [None])
        except DamageError:
            with self.reading():
                raise

    def _labelled(self, label: str | Iterable[str] | None) -> RowFilter | None:
        return None if label is None else self._label_filters[label]

    @cached_property
    def _keys(self) -> TextCache:
        return TextCache(self.snapshot.columns, "keys")


def _cache_size(given: float | None) -> int:
    """`cache_bytes` as an integer. It may be written as 2e9."""
    if given is None:
        return default_cache_bytes()
    if not (isinstance(given, int | float | np.number) and given >= 0):
        raise InputError(f"cache_bytes must be a number of bytes, 0 or more, not {given!r}")
    return int(min(given, sys.maxsize))
