"""Items as queries: finding one by its key, and leaving it out of its own results."""

import difflib
import os
import posixpath
import threading
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from twindex.errors import InputError, UnknownKeyError
from twindex.numerics import Array
from twindex.search.items import ItemTable
from twindex.sources.keys import key_of
from twindex.store.reading import Reader
from twindex.wording import quoted

Key = str | os.PathLike[str] | int
Keys = Key | Iterable[Key]

_CANDIDATES = 100  # of each kind, among which the keys nearest to an unknown one are chosen
_SUGGESTIONS = 3
_SLAB_ROWS = 65_536
_COMPARED_CHARACTERS = 300


class _SegmentKeys:
    """The hashes of one segment's keys, deleted rows included, so that later versions can use them too."""

    def __init__(self, keys: Reader) -> None:
        self._keys, self._lock = keys, threading.Lock()
        self.sorted: tuple[memoryview, memoryview] | None = None  # a view gives an integer faster than NumPy

    def read(self) -> tuple[memoryview, memoryview]:
        """The hashes, ascending, and the row of each in the segment."""
        with self._lock:
            if self.sorted is None:
                hashes = np.empty(self._keys.array.rows, np.int64)
                for start in range(0, len(hashes), _SLAB_ROWS):
                    slab = slice(start, min(start + _SLAB_ROWS, len(hashes)))
                    hashes[slab] = np.fromiter(map(hash, self._keys.read(slab)), np.int64)
                order = np.argsort(hashes)
                self.sorted = hashes[order].data, order.astype(np.int32).data
            return self.sorted


class KeyLookup:
    """The row of any key, from the sorted hashes of all keys: 12 bytes a row. Threads may share it.

    Segments that it shares with another version's lookup, `previous`, are not read again.
    """

    def __init__(self, table: ItemTable, previous: "KeyLookup | None" = None) -> None:
        self._table, columns = table, table.snapshot.columns
        known = previous._by_path if previous else {}
        self._by_path: dict[str, _SegmentKeys] = {
            keys.array.path: known.get(keys.array.path) or _SegmentKeys(keys)
            for keys in columns.readers("keys")
        }
        self._segments = list(zip(columns.firsts.tolist(), self._by_path.values(), strict=True))

    def read_all(self) -> None:
        """Read the keys now, and not when one is first looked for."""
        for _, segment in self._segments:
            segment.read()

    def has_read(self, key: str) -> bool:
        """Whether exactly that key is among those read so far. It never waits for the rest."""
        return self._find(key, read=False) is not None

    def row(self, key: str) -> int:
        """Raises an UnknownKeyError, which names similar keys, if no item has that one."""
        row = self._find(key)
        if row is not None:
            return row
        for spelling in _other_spellings(key):
            if (row := self._find(spelling)) is not None:
                return row
        near = self._near(key.encode(errors="backslashreplace").decode())
        advice = "did you mean " + " or ".join(map(repr, near)) + "?"
        if not near:
            examples = self._table.keys[self._table.snapshot.columns.rows[:_SUGGESTIONS]]
            advice = (
                f"its keys look like {', '.join(map(repr, examples))}" if len(examples) else "it is empty"
            )
        shown = repr(key) if len(key) <= _COMPARED_CHARACTERS else quoted(key)
        raise UnknownKeyError(f"no item of this index has the key {shown}; {advice}")

    def _find(self, key: str, read: bool = True) -> int | None:
        wanted, table = hash(key), self._table
        for first, segment in self._segments:
            if not (segment.sorted or read):
                return None
            hashes, rows = segment.sorted or segment.read()
            at = bisect_left(hashes, wanted)
            while at < len(hashes) and hashes[at] == wanted:
                row: int = first + rows[at]
                if table.snapshot.columns.alive[row] and table.keys.one(row) == key:
                    return row
                at += 1
        return None

    def _near(self, key: str) -> list[str]:
        """A few keys like this one, from among those that share its start, its end or its file's name."""
        import pyarrow.compute as pc

        key = key[-_COMPARED_CHARACTERS:]
        tails = (key[at + 1 :] for at, character in enumerate(key) if character == "/")
        if tail := next((tail for tail in tails if self._find(tail) is not None), None):
            return [tail]  # it is the item's path
        keys, name = self._table.whole("key"), posixpath.basename(key)
        if not len(keys):
            return []

        def longest(shares: Callable[[int], Any]) -> Any:
            """The mask for the most characters that any key shares."""
            lengths = range(1, len(key) + 1)
            return shares(bisect_left(lengths, True, key=lambda length: not pc.any(shares(length)).as_py()))

        masks = [
            longest(lambda length: pc.starts_with(keys, key[:length])),
            longest(lambda length: pc.ends_with(keys, key[len(key) - length :])),
            pc.match_substring(keys, name, ignore_case=True),
        ]
        found = [keys.filter(mask)[:_CANDIDATES].to_pylist() for mask in masks]
        candidates = {each.casefold(): each for some in found for each in some}
        close = difflib.get_close_matches(key.casefold(), candidates, _SUGGESTIONS)
        return [candidates[each] for each in close] or (found[-1][:_SUGGESTIONS] if name else [])


def key_texts(keys: Any) -> list[str]:
    """One key or several, each a string, a path or a row's number, as strings."""
    if type(keys) is str:
        return [keys]
    if type(keys) is not list:
        several = isinstance(keys, Iterable) and not isinstance(keys, str | bytes)
        keys = np.ravel(keys).tolist() if hasattr(keys, "__array__") else keys if several else [keys]
    return [key if type(key) is str else _key_text(key) for key in keys]


def _key_text(key: object) -> str:
    if isinstance(key, bool) or not isinstance(key, str | os.PathLike | Integral):
        raise InputError(f"a key must be a string, not {type(key).__name__}")
    return os.fsdecode(key) if isinstance(key, os.PathLike) else str(key)


def without_own(
    distances: Array, rows: Array, own: list[int], k: int
) -> tuple[Array, Array, list[int] | None]:
    """Leave each query's `own` row out of its (q, at most k + 1) results, and keep the first k of the rest.

    The item need not be first, or there at all: exact repeats tie with it, and a filter may rule it out.
    Returns the distances and rows, and how many of them count for each query, or None if all do.
    """
    if len(own) == 1 and rows.size and rows.item(0) == own[0]:
        return distances[:, 1:], rows[:, 1:], None
    is_own = rows == np.array(own, np.int64)[:, None]
    counts = np.minimum(k, (~is_own).sum(axis=1)).tolist()
    width = max(counts, default=min(k, rows.shape[1]))
    order = np.argsort(is_own, axis=1, kind="stable")[:, :width]
    distances, rows = (np.take_along_axis(each, order, axis=1) for each in (distances, rows))
    return distances, rows, counts if len(set(counts)) > 1 else None


def _other_spellings(key: str) -> list[str]:
    """With accents in either form, and as the key of a file whose name is not UTF-8."""
    spellings = [unicodedata.normalize("NFC", key), unicodedata.normalize("NFD", key)]
    try:
        return [*spellings, key_of(key)]
    except UnicodeEncodeError:
        return spellings
