"""An open index."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from twindex.checks import whole_number
from twindex.errors import DamageError, InputError, StoreError
from twindex.numerics import Array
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
        self.rankings = Rankings(self.snapshot, default_cache_bytes() if cache_bytes is None else cache_bytes)
        self.version, self.recall, self.bits = manifest.version, manifest.recall, self.snapshot.settings.bits
        self._queries = QueryReader(self.snapshot)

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
        every item, and so does `label`, to every item with that label, or with any of several.
        A large batch uses all cores, unless `threads` says otherwise.

        The result's arrays are (queries, min(k, items)). Distances are in the index's metric, L2 or
        1 - cosine; for "hamming" they are counts of bits, and for "surrogate" 1 minus the paper's score.
        """
        k = whole_number("k", k, 1)
        if rank is not None and rank not in get_args(Rank):
            raise InputError(f"there is no rank {rank!r}; choose from {', '.join(get_args(Rank))}")
        if exact and rank == "surrogate":
            raise InputError("the surrogate ranking has no exact form; leave out one of the two")
        rank = rank or ("hamming" if self.snapshot.settings.supervised and not exact else "distance")
        with self.reading():
            among = self._labelled(label)
            k = min(k, len(self) if among is None else len(among))
            batch = self._queries.read(queries, thumbnails)
            vectors = self.snapshot.models.vectors(batch.features)
            if not (k and len(vectors)):
                distances, rows = np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
            elif rank == "hamming":
                distances, rows = self.rankings.by_hamming(vectors, k, threads, among)
            elif rank == "surrogate":
                distances, rows = self.rankings.by_surrogate(vectors, k, among)
            elif exact or among is not None:
                # A label's nearest items can lie in any list, so no tuned number of probes would be safe.
                distances, rows = self.rankings.exact(vectors, k, among)
            else:
                distances, rows = self.rankings.by_distance(vectors, k, threads)
            return Hits(self._keys[rows], distances, rows, batch.names, batch.skipped, batch.thumbnails)

    def search_text(
        self, phrases: str | Iterable[str], k: int = 10, *, label: str | Iterable[str] | None = None
    ) -> Hits:
        """The k pictures that best match each phrase, by the index's own text model.

        The ranking is by distance in the model's space, in a supervised index too. Each phrase probes the IVF
        lists until its results stop changing; a small collection is scanned exactly. `label` and the result
        are as in `search`. A phrase that is empty, or longer than the model reads, is refused.
        """
        k = whole_number("k", k, 1)
        with self.reading():
            among, batch = self._labelled(label), self._queries.read_phrases(phrases)
            k = min(k, len(self) if among is None else len(among))
            if k and batch.names:
                distances, rows, _ = self.rankings.for_text(batch.features, k, among)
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

    def _labelled(self, label: str | Iterable[str] | None) -> Array | None:
        """The ascending rows of the items that have the label, or any of several. Each must be in use."""
        if label is None:
            return None
        several = isinstance(label, Iterable) and not isinstance(label, str | bytes)
        wanted = [str(each) for each in label] if several else [str(label)]
        if not wanted:
            raise InputError("the list of labels is empty; name one, or pass None to search all items")
        chosen = np.zeros(len(self._labels), bool)
        for name in wanted:
            # An accent may be stored as a character of its own, as in the names of macOS folders.
            spellings = {name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))}
            has_label = np.any([self._labels == spelling for spelling in spellings], axis=0)
            chosen |= has_label
            if has_label.any():
                continue
            known = sorted(set(self._labels.tolist()) - {""})
            some = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
            advice = f"its labels are {some}" if known else "it has none: run `twindex index` with --labels"
            raise InputError(f"no item of this index has the label {name!r}; {advice}")
        rows: Array = self.snapshot.columns.rows[chosen]
        return rows

    @cached_property
    def _labels(self) -> Array:
        return self.labels()

    @cached_property
    def _keys(self) -> TextCache:
        return TextCache(self.snapshot.columns, "keys")
