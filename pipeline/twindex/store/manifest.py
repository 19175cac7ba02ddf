"""One version of an index: everything that it is made of."""

from datetime import datetime
from typing import Any

from pydantic import Field

from twindex.store.records import ArrayGroup, Record, StoredArray

MAX_SEGMENT_ROWS = 1 << 22
"""Bounds what any one task needs to hold, such as a segment's tombstones or its list entries."""


class RawSegment(Record):
    """Rows that were stored together, one for each item, before a model has encoded them."""

    items: ArrayGroup  # keys, stamps, hashes, labels, links and features; for images also sizes
    deleted: ArrayGroup | None = None  # tombstones: the `rows` that were skipped, removed or replaced
    metadata: ArrayGroup | None = None  # the `records`: see `store.metadata`. None if no row has any

    @property
    def rows(self) -> int:
        return self.items.arrays["keys"].rows

    @property
    def live_rows(self) -> int:
        return self.rows - (self.deleted.arrays["rows"].rows if self.deleted else 0)

    def array(self, name: str) -> StoredArray:
        return self.items.arrays[name]


class Segment(RawSegment):
    """A segment with the codes and IVF lists that the version's model gives its rows."""

    encoded: ArrayGroup  # codes, lists and list_starts; for images also vectors; under `ip` also list_radii

    def array(self, name: str) -> StoredArray:
        """Supplied features are their own vectors."""
        return self.encoded.arrays.get(name) or self.items.arrays["features" if name == "vectors" else name]


class Model(Record):
    hasher: ArrayGroup
    table: ArrayGroup
    network: ArrayGroup
    reduction: ArrayGroup | None  # None if features are their own vectors, as supplied ones are
    vector_type: str = "float32"  # what the reduction's vectors are rounded to, and stored as
    items: int  # in the collection when it was trained
    newcomers: int = 0  # items with new content or a new label since then
    notes: dict[str, Any]  # validation scores of the training stages


class SearchParameters(Record):
    """The stopping rule with which a search for `k` neighbours reaches the index's recall.

    Format 1 has only `probes`, which was then the same for every query.
    """

    k: int
    probes: int  # IVF lists that the mean query scanned: faiss's nprobe
    clearance: float | None = None  # by which a query's latest lists must miss its results, for it to stop
    margin: float | None = None  # standard errors by which an estimate must miss them, to skip re-ranking


class Changes(Record):
    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(**{name: count + getattr(other, name) for name, count in self})


class KnownNeighbours(Record):
    """The true neighbours of the queries that measure recall, kept so that a small update need not rescan."""

    group: ArrayGroup  # the `queries`' rows, and their neighbours' `rows` and `distances`
    segments: dict[str, int]  # the path and the rows of each segment then, which give rows their numbers
    items: int  # in the collection then
    variants: int  # how many of a query's nearest are close variants of it, and do not count


class Manifest(Record):
    version: int
    created: datetime
    twindex: str
    source: str | list[str]  # a list if there are several, in the order of their names
    settings: dict[str, Any]
    items: int
    changes: Changes
    restored: int | None = None  # the version that a rollback brought back
    feature_kind: str  # features can be compared and reused only within one kind
    descriptor: ArrayGroup | None  # None for supplied features
    model: Model
    segments: list[Segment]
    columns: dict[str, str] = Field(default_factory=dict)  # the metadata's, as `ColumnTypes`
    efforts: list[SearchParameters]
    recall: float  # recall@10 of a sample that took no part in training or tuning
    scanned: float  # share of the items that those queries scanned
    tuned_recall: float | None = None  # the recall when `efforts` were tuned; format 1 does not say
    tuned_scanned: float | None = None  # the share scanned then
    neighbours: KnownNeighbours | None = None

    @property
    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source

    def groups(self) -> list[ArrayGroup]:
        model = self.model
        groups = [self.descriptor, model.hasher, model.table, model.network, model.reduction]
        groups.append(self.neighbours.group if self.neighbours else None)
        for segment in self.segments:
            groups += [segment.items, segment.encoded, segment.deleted, segment.metadata]
        return list(filter(None, groups))
