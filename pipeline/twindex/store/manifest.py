"""One version of an index: everything that it is made of."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from twindex.store.records import FileSum, Group, Record, StoredArray


class Intake(Record):
    """What one run took in, a row for each item."""

    items: Group  # keys, stamps, hashes, labels, links and features; for images also sizes and signatures
    deleted: Group | None = None  # `rows` that were skipped, removed or replaced

    @property
    def rows(self) -> int:
        return self.items.arrays["keys"].rows

    def array(self, name: str) -> StoredArray:
        return self.items.arrays[name]


class Segment(Intake):
    """An intake, encoded by the version's model."""

    encoded: Group  # codes, lists and list_starts; for images also vectors

    def array(self, name: str) -> StoredArray:
        """Supplied features are their own vectors."""
        return self.encoded.arrays.get(name) or self.items.arrays["features" if name == "vectors" else name]


class Model(Record):
    hasher: Group
    table: Group
    network: Group
    reduction: Group | None  # supplied features are used as they are
    items: int  # in the collection when it was trained
    newcomers: int = 0  # items with new content or a new label since then
    notes: dict[str, Any]  # validation scores of the training stages


class SearchParameters(Record):
    """What a search for up to `k` neighbours uses to reach the index's recall."""

    k: int
    probes: int  # IVF lists that are scanned: faiss's nprobe
    shortlist: int  # candidates that are re-ranked by exact distance


class Changes(Record):
    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0


class Manifest(Record):
    version: int
    created: datetime
    twindex: str
    source: str
    settings: dict[str, Any]
    items: int
    changes: Changes
    restored: int | None = None  # the version that a rollback brought back
    feature_kind: str  # features can be compared and reused only within one kind
    descriptor: Group | None  # None for supplied features
    model: Model
    segments: list[Segment]
    efforts: list[SearchParameters]
    recall: float  # recall@10 of a sample that took no part in training or tuning
    scanned: float  # share of the items that those queries scanned

    def files(self) -> Iterator[tuple[str, FileSum]]:
        model = self.model
        groups = [self.descriptor, model.hasher, model.table, model.network, model.reduction]
        for segment in self.segments:
            groups += [segment.items, segment.encoded, segment.deleted]
        for group in filter(None, groups):
            yield from group.files()
