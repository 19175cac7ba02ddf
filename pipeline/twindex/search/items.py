"""What is known of a version's items besides their vectors: keys, labels and metadata, as one table."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from twindex.errors import DamageError, InputError, StoreError
from twindex.numerics import Array
from twindex.search.snapshot import Snapshot
from twindex.store import versions
from twindex.store.columns import TextCache
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.wording import quoted

if TYPE_CHECKING:
    import pyarrow as pa

_SLAB_ROWS = 65_536
_TYPE_WORDS = {
    "empty": "no values",
    "bool": "true or false",
    "int64": "integers",
    "uint64": "integers",
    "float32": "numbers",
    "float64": "numbers",
    "string": "text",
    "date": "dates",
    "timestamp": "times",
    "timestamp_utc": "times in UTC",
}

composed = partial(unicodedata.normalize, "NFC")
"""Text with each accent joined to its letter. macOS stores the two apart, and keyboards give them joined."""


class ItemTable:
    """The columns `key` and `label`, and those of the metadata. Threads may share it.

    An item without a label has a null there. pyarrow is imported only when Arrow data is asked for.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.types = {"key": "string", "label": "string", **snapshot.metadata.types}
        self._whole: dict[str, pa.ChunkedArray] = {}
        self._comparable: dict[str, pa.ChunkedArray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Results refer to this table, and can be sent to another process without what it has read."""
        return _reopened, (self.snapshot.files, self.snapshot.manifest)

    @cached_property
    def keys(self) -> TextCache:
        """The keys of any rows."""
        return TextCache(self.snapshot.columns, "keys")

    def column_named(self, name: object) -> str:
        """The column that a user means by `name`. Raises an InputError that lists the columns if none is."""
        if not isinstance(name, str):
            raise InputError(f"a column's name must be a string, not {name!r}; {self.listed()}")
        found = self.columns_like(name)
        if len(found) > 1:
            raise InputError(f"{quoted(name)} could mean {' or '.join(map(repr, found))}; write it exactly")
        if not found:
            raise InputError(f"this index has no column {quoted(name)}; {self.listed()}")
        return found[0]

    def columns_like(self, name: str) -> list[str]:
        """The column of that name, or else those that differ only in case, accents' form or padding."""
        if name in self.types:
            return [name]
        wanted = composed(name).strip().casefold()
        return [column for column in self.types if composed(column).strip().casefold() == wanted]

    def listed(self) -> str:
        """The columns and their types, for a message."""
        columns = ", ".join(f"{name} ({_TYPE_WORDS[kind]})" for name, kind in self.types.items())
        advice = (
            "" if self.snapshot.metadata.types else ". For more, run `twindex index` with --metadata FILE"
        )
        return f"its columns are {columns}{advice}"

    def take(self, rows: Array, names: Sequence[str]) -> dict[str, "pa.Array | pa.ChunkedArray"]:
        """`label` or columns of the metadata, for the (n,) rows in the given order."""
        with self.reading():
            metadata = self.snapshot.metadata.take(rows, [name for name in names if name != "label"])
            return {name: _texts(self._labels[rows]) if name == "label" else metadata[name] for name in names}

    def whole(self, name: str) -> "pa.ChunkedArray":
        """A column's value for every item, in the order of `Index.keys()`. It stays in memory."""
        import pyarrow as pa

        if name not in ("key", "label"):
            return self.snapshot.metadata.read([name])[name]
        if name not in self._whole:
            self._whole[name] = pa.chunked_array(map(_texts, self.slabs(f"{name}s")), pa.string())
        return self._whole[name]

    def comparable(self, name: str) -> "pa.ChunkedArray":
        """A `whole` column of text, `composed`."""
        import pyarrow as pa

        if name not in self._comparable:
            self._comparable[name] = pa.chunked_array(map(_composed, self.whole(name).chunks), pa.string())
        return self._comparable[name]

    def slabs(self, array: str) -> Iterator[Array]:
        """A stored array of texts, such as `keys`, in the order of `Index.keys()` and a part at a time."""
        columns = self.snapshot.columns
        readers = columns.readers(array)
        for rows in np.split(columns.rows, range(_SLAB_ROWS, len(columns.rows), _SLAB_ROWS)):
            yield columns.take(readers, rows)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Wrap reads of the store, so that a version that `gc` has removed is not reported as damage."""
        try:
            yield
        except DamageError:
            files, version = self.snapshot.files, self.snapshot.manifest.version
            if version in versions.collected(files):
                raise StoreError(
                    f"version {version} of {files.location} was removed by gc while it was open; "
                    "reopen the index"
                ) from None
            raise

    @cached_property
    def _labels(self) -> TextCache:
        return TextCache(self.snapshot.columns, "labels")


def _reopened(files: Files, manifest: Manifest) -> ItemTable:
    return ItemTable(Snapshot(files, manifest))


def _texts(stored: Array) -> "pa.Array":
    """(n,) keys or labels. The store's "" for no label becomes null."""
    import pyarrow as pa

    return pa.array(stored, pa.string(), mask=stored == "")


def _composed(texts: "pa.Array") -> "pa.Array":
    import pyarrow as pa
    import pyarrow.compute as pc

    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    distinct = texts.dictionary_encode()
    return pa.array(map(composed, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
