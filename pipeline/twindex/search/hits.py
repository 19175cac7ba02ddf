"""What a search found, and the same as a table or as records for JSON."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from twindex.numerics import Array
from twindex.search.items import ItemTable
from twindex.sources.listing import Problem
from twindex.wording import COSINE_ROUNDING

if TYPE_CHECKING:
    import pyarrow as pa
    from PIL.Image import Image

OWN_COLUMNS = ("query", "rank", "key", "distance", "version")

_PerQuery = TypeVar("_PerQuery", Array, list[Array])


@dataclass(slots=True)  # not frozen, which would add a microsecond to every query
class _Results(Generic[_PerQuery]):
    keys: _PerQuery  # strings
    distances: _PerQuery
    rows: _PerQuery  # where each item is in the open version
    queries: list[str] | None  # each query's name, key or phrase; None for an array
    skipped: list[Problem]  # bad items of a folder or feature file of queries
    thumbnails: list["Image | None"]  # of the queries, if they were asked for
    table: ItemTable = field(repr=False)  # where the items' labels and metadata come from
    text: bool = False  # whether the queries are phrases
    query_rows: list[int] | None = None  # where the queries are, if they are items
    counts: list[int] | None = None  # each query's results, if some are followed by padding

    @property
    def version(self) -> int:
        """The version of the index that answered."""
        return self.table.snapshot.manifest.version

    def to_arrow(self, columns: str | Iterable[str] = "*") -> "pa.Table":
        """A row for each pair of a query and a result: query, rank, key, distance, label, metadata, version.

        `query` is its name, or its position in an array, and `rank` starts at 1. `columns` chooses among
        `label` and the metadata. One that is named like the table's own gets an underscore after its name.
        """
        import pyarrow as pa

        if self.counts:
            return self.first(self.counts).to_arrow(columns)
        counts = np.array([len(each) for each in self.rows], np.int64)
        positions = np.repeat(np.arange(len(counts)), counts)
        names = None if self.queries is None else pa.array(self.queries, pa.string())
        return pa.table(
            {
                "query": positions if names is None else names.take(positions),
                "rank": np.arange(len(positions)) - (np.cumsum(counts) - counts)[positions] + 1,
                "key": pa.array(_flat(self.keys, object), pa.string()),
                "distance": _flat(self.distances, np.float64),
                **self._values(columns),
                "version": np.full(len(positions), self.version, np.int64),
            }
        )

    def records(self, columns: str | Iterable[str] = ()) -> list[dict[str, Any]]:
        """What `twindex search --json` prints: `[{"query", "results": [{"key", "distance"}]}]`.

        Each result also has the `columns`, named as by `to_arrow`, with dates and times as ISO 8601 text.
        """
        if self.counts:
            return self.first(self.counts).records(columns)
        records: list[dict[str, Any]] = []
        for at in range(len(self.keys)):
            pairs = zip(self.keys[at].tolist(), self.distances[at].tolist(), strict=True)
            results = [{"key": key, "distance": distance} for key, distance in pairs]
            records.append({"query": self.queries[at] if self.queries else str(at), "results": results})
        if type(columns) in (tuple, list) and not columns:
            return records
        for name, column in self._values(columns).items():
            every_result = (result for record in records for result in record["results"])
            for result, value in zip(every_result, _for_json(column), strict=True):
                result[name] = value
        return records

    def first(self, counts: Sequence[int]) -> "Matches":
        """At most so many results of each query, and no padding."""
        counts = list(map(min, counts, self.counts or counts))
        keys, distances, rows = (
            [own[:count] for own, count in zip(values, counts, strict=True)]
            for values in (self.keys, self.distances, self.rows)
        )
        rest = self.queries, self.skipped, self.thumbnails, self.table, self.text, self.query_rows
        return Matches(keys, distances, rows, *rest)

    def up_to(self, max_distance: float) -> "Matches":
        """The results at that distance or nearer."""
        limit = np.float64(max_distance) + (COSINE_ROUNDING if self.table.snapshot.cosine else 0)
        return self.first([int(np.count_nonzero(each <= limit)) for each in self.distances])

    def _values(self, columns: str | Iterable[str]) -> dict[str, "pa.Array | pa.ChunkedArray"]:
        titles = column_titles(self.table, columns)
        values = self.table.take(_flat(self.rows, np.int64), list(titles)) if titles else {}
        return {titles[name]: column for name, column in values.items()}


class Hits(_Results[Array]):
    """`keys`, `distances` and `rows` are (queries, results), nearest first. Ties are in `keys()`'s order.

    A query with fewer results than the others is padded with the key None, the row -1 and the greatest
    distance that the type holds. Tables and records leave the padding out.
    """

    __slots__ = ()

    def pad_after(self, counts: list[int]) -> None:
        """Turn all but the first so many results of each query into padding."""
        padding = np.arange(self.rows.shape[1]) >= np.array(counts)[:, None]
        farthest = np.inf if self.distances.dtype.kind == "f" else np.iinfo(self.distances.dtype).max
        self.keys[padding], self.rows[padding], self.distances[padding] = None, -1, farthest
        self.counts = counts


class Matches(_Results[list[Array]]):
    """Like `Hits`, but with an array for each query, of as many results as it found."""

    __slots__ = ()


def column_titles(table: ItemTable, columns: str | Iterable[str]) -> dict[str, str]:
    """Map each column that a user asks to see to its title among the results. "*" asks for all."""
    titles = {}
    for given in [columns] if isinstance(columns, str) else columns:
        for name in table.types if given == "*" else [table.column_named(given)]:
            title = name
            while title in OWN_COLUMNS or (title != name and title in table.types):
                title += "_"
            titles[name] = title
    titles.pop("key", None)  # every result has it
    return titles


def _flat(per_query: Array | list[Array], dtype: type) -> Array:
    if isinstance(per_query, np.ndarray):
        return per_query.astype(dtype, copy=False).ravel()
    return np.concatenate([np.empty(0, dtype), *per_query], dtype=dtype)


def _for_json(column: "pa.Array | pa.ChunkedArray") -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_floating(column.type):
        # Through text, so that float32's 0.1 stays 0.1. JSON has no infinite numbers, so those stay text.
        texts = column.cast(pa.string()).to_pylist()
        return [float(text) if text and math.isfinite(float(text)) else text for text in texts]
    if pa.types.is_temporal(column.type):
        column = pc.replace_substring(pc.replace_substring(column.cast(pa.string()), " ", "T"), ".000000", "")
    return list(column.to_pylist())
