"""The features that the store already has: in the current version, and left over from unfinished runs."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twindex.errors import DamageError
from twindex.numerics import Array
from twindex.stages.fingerprint import HASH, NO_HASH, as_hashes
from twindex.store.columns import first_rows, take_rows
from twindex.store.files import Files
from twindex.store.reading import Reader
from twindex.store.records import StoredArray

NONE = -1


@dataclass(frozen=True)
class Stock:
    """Rows are numbered through the parts. The version's come first, and keep their numbers."""

    files: Files
    parts: list[dict[str, StoredArray]]
    published: int  # how many of the parts are the version's segments

    @cached_property
    def firsts(self) -> Array:
        return first_rows([part["keys"].rows for part in self.parts])

    @property
    def first_leftover(self) -> int:
        return int(self.firsts[self.published])

    def take(self, name: str, rows: Array) -> Array:
        return take_rows([Reader(self.files, part[name]) for part in self.parts], self.firsts[:-1], rows)

    def hashes(self) -> Array:
        """By row; NO_HASH where there are no features. Deleted rows count: their content may come back."""
        hashes = np.zeros(self.firsts[-1], HASH)
        for part, first in enumerate(self.firsts[:-1].tolist()):
            for span, (values,) in self._shards(part, "hashes"):
                hashes[first + span.start : first + span.stop] = as_hashes(values)
        return hashes

    def leftover_rows(self) -> dict[tuple[str, int], int]:
        """By key and stamp."""
        rows: dict[tuple[str, int], int] = {}
        for part in range(self.published, len(self.parts)):
            first = int(self.firsts[part])
            for span, (keys, stamps) in self._shards(part, "keys", "stamps"):
                names = zip(keys.tolist(), stamps.tolist(), strict=True)
                rows.update(zip(names, range(first + span.start, first + span.stop), strict=True))
        return rows

    def _shards(self, part: int, *names: str) -> list[tuple[slice, list[Array]]]:
        readers = [Reader(self.files, self.parts[part][name]) for name in names]
        found = []
        for shard in readers[0].array.shards:
            span = readers[0].array.shard_span(shard)
            with suppress(*([DamageError] if part >= self.published else [])):
                found.append((span, [reader.read(span) for reader in readers]))
        return found


def find(hashes: Array, wanted: Array) -> Array:
    """The first place of each wanted hash in `hashes`, or NONE."""
    places = np.flatnonzero(hashes != NO_HASH)
    if not len(places):
        return np.full(len(wanted), NONE)
    places = places[np.argsort(hashes[places], kind="stable")]
    found = places[np.searchsorted(hashes[places], wanted).clip(max=len(places) - 1)]
    return np.where(hashes[found] == wanted, found, NONE)
