"""An open index."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from numbers import Real
from typing import Literal, TypedDict, Unpack, get_args, overload

import numpy as np

from twindex.checks import whole_number
from twindex.errors import DamageError, InputError
from twindex.images import Decode, decode
from twindex.numerics import Array
from twindex.numerics.rows import row_problems
from twindex.search.filters import RowFilter
from twindex.search.hits import Hits as Hits
from twindex.search.hits import Matches as Matches
from twindex.search.items import ItemTable
from twindex.search.lookup import KeyLookup, Keys, key_texts, without_own
from twindex.search.queries import Queries, QueryBatch, QueryReader
from twindex.search.rankings import Rankings, default_cache_bytes
from twindex.search.snapshot import Snapshot
from twindex.search.where import Filters, Label, Where
from twindex.store.files import Files
from twindex.store.manifest import Manifest

Rank = Literal["distance", "hamming", "surrogate"]

_PLAIN_NUMBERS = "fdeBbHhIiLlQq"  # NumPy's codes for the types that need no conversion


class _Filter(TypedDict, total=False):
    label: Label
    where: Where


class _Ranking(_Filter, total=False):
    rank: Rank | None
    exact: bool
    threads: int | None


class _Options(_Ranking, total=False):
    thumbnails: bool


class Index:
    """One version of an index, which stays the same while it is open. Threads may share it."""

    def __init__(
        self,
        files: Files,
        manifest: Manifest,
        cache_bytes: int | None = None,
        *,
        previous: "Index | None" = None,
        decoder: Decode = decode,
    ) -> None:
        """Models and keys that another open version, `previous`, shares with this one are not read again.

        `decoder` decodes the image files that are given singly as queries.
        """
        self.snapshot = Snapshot(files, manifest)
        if previous is not None and previous.snapshot.models.is_same_as(self.snapshot.models):
            self.snapshot.models = previous.snapshot.models
        self.rankings = Rankings(self.snapshot, _cache_size(cache_bytes))
        self.table = ItemTable(self.snapshot)
        self.version, self.recall, self.bits = manifest.version, manifest.recall, self.snapshot.settings.bits
        self._queries, self.filters = QueryReader(self.snapshot, decoder), Filters(self.table)
        if previous is not None:
            self._queries.keep_descriptor_of(previous._queries)
        self.lookup: KeyLookup = KeyLookup(self.table, None if previous is None else previous.lookup)
        self._default_rank: Rank = "hamming" if self.snapshot.settings.supervised else "distance"
        width = manifest.segments[0].array("features").shape[1]
        self._row_shapes = (width,), (1, width)

    def __len__(self) -> int:
        return self.snapshot.manifest.items

    def __repr__(self) -> str:
        return (
            f"<twindex.Index {self.snapshot.files.location!r}, version {self.version}, {len(self):,} items>"
        )

    @property
    def reads_text(self) -> bool:
        """Whether `search_text` can be used."""
        with self.reading():
            return self._queries.text_model is not None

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

    def count(self, *, label: Label = None, where: Where = None) -> int:
        """How many items a search with that filter looks among."""
        with self.reading():
            return self._size(self.filters.matching(label, where))

    @overload
    def search(
        self, queries: Queries, k: int = 10, *, max_distance: None = None, **options: Unpack[_Options]
    ) -> Hits: ...

    @overload
    def search(
        self, queries: Queries, k: int = 10, *, max_distance: float, **options: Unpack[_Options]
    ) -> Matches: ...

    def search(
        self,
        queries: Queries,
        k: int = 10,
        *,
        rank: Rank | None = None,
        exact: bool = False,
        label: Label = None,
        where: Where = None,
        max_distance: float | None = None,
        threads: int | None = None,
        thumbnails: bool = False,
    ) -> Hits | Matches:
        """The k nearest items to each query.

        `queries` are an (n, d) array or tensor of features; or one or several of: the path of an image, a
        folder or a feature file, a PIL image, the bytes of an image file, and an open binary file.
        `rank` is "distance" unless the index is supervised, when it is "hamming". `exact` measures the
        distance to every item. A large batch uses all cores, unless `threads` says otherwise.

        `label` keeps to the items with that label, or with any of several. `where` keeps to those that meet
        conditions such as `["year>=2020", "key=val/*"]`, a dictionary such as `{"split": ["val", "test"]}`,
        or a pyarrow expression.

        The result's arrays are (queries, min(k, items)). With `max_distance`, results farther than that are
        left out, so there is an array for each query instead. Distances are in the index's metric: L2,
        1 - cosine or the negative inner product. For "hamming" they are counts of bits, and for "surrogate"
        1 minus the paper's score.
        """
        k, rank = whole_number("k", k, 1), self._checked_rank(rank, exact, threads, max_distance)
        try:
            among = None if label is None and where is None else self.filters.matching(label, where)
            k = min(k, among.count if among else self.snapshot.manifest.items)
            hits = None
            if type(queries) is np.ndarray and rank == "distance" and not exact:
                hits = self._search_row(queries, k, among)
            if hits is None:
                batch = self._queries.read(queries, thumbnails)
                vectors = self.snapshot.models.vectors(batch.features)
                hits = self._hits(batch, *self._nearest(vectors, k, among, rank, exact, threads))
        except DamageError:  # as entering `reading` would take a microsecond
            with self.reading():
                raise
        return hits if max_distance is None else hits.up_to(max_distance)

    @overload
    def search_text(
        self,
        phrases: str | Iterable[str],
        k: int = 10,
        *,
        max_distance: None = None,
        **options: Unpack[_Filter],
    ) -> Hits: ...

    @overload
    def search_text(
        self, phrases: str | Iterable[str], k: int = 10, *, max_distance: float, **options: Unpack[_Filter]
    ) -> Matches: ...

    def search_text(
        self,
        phrases: str | Iterable[str],
        k: int = 10,
        *,
        label: Label = None,
        where: Where = None,
        max_distance: float | None = None,
    ) -> Hits | Matches:
        """The k pictures that best match each phrase, by the index's own text model.

        The ranking is by distance in the model's space, in a supervised index too. The options and the result
        are as in `search`. A phrase that is empty, or longer than the model reads, is refused.
        """
        k, rank = whole_number("k", k, 1), self._checked_rank("distance", False, None, max_distance)
        with self.reading():
            among, batch = self.filters.matching(label, where), self._queries.read_phrases(phrases)
            hits = self._hits(batch, *self._nearest(batch.features, min(k, self._size(among)), among, rank))
        hits.text = True
        return hits if max_distance is None else hits.up_to(max_distance)

    @overload
    def search_keys(
        self, keys: Keys, k: int = 10, *, max_distance: None = None, **options: Unpack[_Ranking]
    ) -> Hits: ...

    @overload
    def search_keys(
        self, keys: Keys, k: int = 10, *, max_distance: float, **options: Unpack[_Ranking]
    ) -> Matches: ...

    def search_keys(
        self,
        keys: Keys,
        k: int = 10,
        *,
        rank: Rank | None = None,
        exact: bool = False,
        label: Label = None,
        where: Where = None,
        max_distance: float | None = None,
        threads: int | None = None,
    ) -> Hits | Matches:
        """The k items nearest to each of these items of the index, apart from that item itself.

        The options and the result are as in `search`, and the filter narrows only the results. If it keeps
        at most k items, and only some of the queries are among them, those have one result fewer than the
        others, and are padded as `Hits` describes. An unknown key raises `UnknownKeyError`.
        """
        k, rank = whole_number("k", k, 1), self._checked_rank(rank, exact, threads, max_distance)
        names = key_texts(keys)
        try:
            among = None if label is None and where is None else self.filters.matching(label, where)
            own, wanted = list(map(self.lookup.row, names)), min(k + 1, self._size(among))
            nearest = None
            if len(own) == 1 and rank == "distance" and not exact:
                nearest = self._nearest_to_item(own[0], wanted, among)
            if nearest is None:
                vectors = self.snapshot.vectors(np.array(own, np.int64))
                nearest = self._nearest(vectors, wanted, among, rank, exact, threads)
            distances, rows, counts = without_own(*nearest, own, k)
            hits = Hits(self.table.keys[rows], distances, rows, names, [], [None] * len(names), self.table)
            hits.query_rows = own
        except DamageError:
            with self.reading():
                raise
        if counts:
            hits.pad_after(counts)
        return hits if max_distance is None else hits.up_to(max_distance)

    def within(
        self,
        queries: Queries,
        radius: int,
        *,
        label: Label = None,
        where: Where = None,
        thumbnails: bool = False,
    ) -> Matches:
        """All items whose public codes differ from each query's in at most `radius` bits, nearest first.

        `queries` and the options are as in `search`.
        """
        radius = whole_number("radius", radius, 0)
        with self.reading():
            among, batch = self.filters.matching(label, where), self._queries.read(queries, thumbnails)
            found = self.rankings.within(self.snapshot.models.vectors(batch.features), radius, among)
            distances, rows = [each for each, _ in found], [each for _, each in found]
            keys = [self.table.keys[each] for each in rows]
            return Matches(keys, distances, rows, batch.names, batch.skipped, batch.thumbnails, self.table)

    def within_keys(self, keys: Keys, radius: int, *, label: Label = None, where: Where = None) -> Matches:
        """`within` for items of the index. Each is left out of its own results, as by `search_keys`."""
        radius, names = whole_number("radius", radius, 0), key_texts(keys)
        with self.reading():
            among, own = self.filters.matching(label, where), list(map(self.lookup.row, names))
            near = self.rankings.within(self.snapshot.vectors(np.array(own, np.int64)), radius, among)
            distances = [each[rows != row] for (each, rows), row in zip(near, own, strict=True)]
            others = [rows[rows != row] for (_, rows), row in zip(near, own, strict=True)]
            found = [self.table.keys[rows] for rows in others]
        return Matches(found, distances, others, names, [], [None] * len(names), self.table, query_rows=own)

    def reading(self) -> AbstractContextManager[None]:
        """Wrap reads of the store, so that a version that `gc` has removed is not reported as damage."""
        return self.table.reading()

    def _checked_rank(self, rank: Rank | None, exact: bool, threads: int | None, limit: object) -> Rank:
        """Check the options that all searches share, and return the ranking that they ask for."""
        if threads is not None:
            whole_number("threads", threads, 1)
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, Real) or limit != limit):
            raise InputError(f"max_distance must be a number, not {limit!r}")
        if rank is None:
            return "distance" if exact else self._default_rank
        if rank not in get_args(Rank):
            raise InputError(f"there is no rank {rank!r}; choose from {', '.join(get_args(Rank))}")
        if exact and rank == "surrogate":
            raise InputError("the surrogate ranking has no exact form; leave out one of the two")
        return rank

    def _size(self, among: RowFilter | None) -> int:
        return among.count if among else self.snapshot.manifest.items

    def _nearest(
        self,
        vectors: Array,
        k: int,
        among: RowFilter | None,
        rank: Rank,
        exact: bool = False,
        threads: int | None = None,
    ) -> tuple[Array, Array]:
        """The (q, k) distances and rows for (q, d) vectors. k is at most the number of items searched."""
        if not (k and len(vectors)):
            return np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
        if rank == "hamming":
            return self.rankings.by_hamming(vectors, k, threads, among)
        if rank == "surrogate":
            return self.rankings.by_surrogate(vectors, k, among)
        if exact:
            return self.rankings.exact(vectors, k, among)
        return self.rankings.by_distance(vectors, k, threads, among)

    def _search_row(self, query: Array, k: int, among: RowFilter | None) -> Hits | None:
        """`search` by distance if the array is one row. None leaves it to the general path."""
        if not k or query.shape not in self._row_shapes or query.dtype.char not in _PLAIN_NUMBERS:
            return None
        query, models = query.reshape(1, -1), self.snapshot.models
        if models.reduction and row_problems(query, self.snapshot.cosine):
            return None
        if not (nearest := self.rankings.for_one(models.vectors(query), k, among)):
            return None
        distances, rows = nearest
        return Hits(self.table.keys[rows], distances, rows, None, [], [None], self.table)

    def _nearest_to_item(self, row: int, k: int, among: RowFilter | None) -> tuple[Array, Array] | None:
        """`_nearest` for one item, whose vector is in the IVF search's cache. None if the search is exact."""
        if k and self.rankings.rule(k, among and among.count):
            return self.rankings.for_one(self.rankings.searcher.vectors.row(row), k, among)
        return None

    def _hits(self, batch: QueryBatch, distances: Array, rows: Array) -> Hits:
        return Hits(
            self.table.keys[rows], distances, rows, batch.names, batch.skipped, batch.thumbnails, self.table
        )


def _cache_size(given: float | None) -> int:
    """`cache_bytes` as an integer. It may be written as 2e9."""
    if given is None:
        return default_cache_bytes()
    if not (isinstance(given, int | float | np.number) and given >= 0):
        raise InputError(f"cache_bytes must be a number of bytes, 0 or more, not {given!r}")
    return int(min(given, sys.maxsize))
