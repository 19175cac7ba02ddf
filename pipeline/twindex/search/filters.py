"""Narrowing a search to some of a version's rows."""

import unicodedata
from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.search.exact import HeldItems
from twindex.search.kernels.state import RowMask
from twindex.search.snapshot import Snapshot
from twindex.store.columns import first_rows

_KEPT_FILTERS = 16


class RowFilter:
    """The items that a search may return. Threads may share it.

    Searches leave here what they work out about it, so keep it for as long as the same condition is in use.
    """

    def __init__(self, snapshot: Snapshot, allowed: Array) -> None:
        """`allowed` has a bool for each row, up to `snapshot.columns.end`. Deleted ones never count."""
        self._snapshot = snapshot
        self.allowed: Array = allowed & snapshot.columns.alive
        self.count = int(np.count_nonzero(self.allowed))

    @classmethod
    def of_items(cls, snapshot: Snapshot, chosen: Array) -> "RowFilter":
        """From a bool for each item, in the order of `Index.keys()`."""
        allowed = np.zeros(snapshot.columns.end, bool)
        allowed[snapshot.columns.alive] = chosen
        return cls(snapshot, allowed)

    @cached_property
    def rows(self) -> Array:
        """The allowed rows, ascending."""
        return np.flatnonzero(self.allowed)

    @cached_property
    def held(self) -> HeldItems:
        """The allowed items in memory. Only for a filter that keeps few."""
        return HeldItems(self._snapshot, self.rows)

    @cached_property
    def mask(self) -> RowMask:
        """The filter as the IVF scan takes it."""
        manifest = self._snapshot.manifest
        blocks = first_rows([segment.array("lists").rows for segment in manifest.segments])[-1]
        lists = manifest.model.network.arrays["centres"].rows
        return RowMask(self.allowed, np.zeros(blocks, np.int32), np.zeros(lists, bool))


class LabelFilters:
    """The filter for a label, or for any of several. Those used last are kept."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._kept = lru_cache(_KEPT_FILTERS)(_Labels(snapshot).filter)

    def __getitem__(self, label: str | Iterable[str]) -> RowFilter:
        """Each label must be in use."""
        if isinstance(label, str):
            return self._kept(label)
        several = isinstance(label, list | tuple | Iterable) and not isinstance(label, bytes)
        return self._kept(*map(str, label if several else [label]))


class _Labels:
    """Makes label filters. It does not refer to the cache of them, so they are freed with their index."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def filter(self, *wanted: str) -> RowFilter:
        if not wanted:
            raise InputError("the list of labels is empty; name one, or pass None to search all items")
        numbers, items = self._numbered
        chosen = np.zeros(len(numbers), bool)
        for name in wanted:
            # An accent may be stored as a character of its own, as in the names of macOS folders.
            spellings = {
                name,
                *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")),
            } & numbers.keys()
            if not spellings:
                known = sorted(numbers.keys() - {""})
                some = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
                advice = (
                    f"its labels are {some}" if known else "it has none: run `twindex index` with --labels"
                )
                raise InputError(f"no item of this index has the label {name!r}; {advice}")
            chosen[[numbers[spelling] for spelling in spellings]] = True
        return RowFilter.of_items(self._snapshot, chosen[items])

    @cached_property
    def _numbered(self) -> tuple[dict[str, int], Array]:
        """A number for each label, and the (items,) number of each item's."""
        labels = self._snapshot.columns.read("labels").tolist()
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        return numbers, np.fromiter(map(numbers.__getitem__, labels), np.int32, len(labels))
