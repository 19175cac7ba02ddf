"""Reading a version's metadata.

A segment's metadata is a group of its own with one array, `records`, which has a record for each row (see
`twindex.column_types`). So new values replace that group alone, and the features stay where they are.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from twindex.numerics import Array
from twindex.store.columns import Columns, TextCache
from twindex.store.manifest import Manifest

if TYPE_CHECKING:
    import pyarrow as pa

_SLAB_ROWS = 65_536


class Metadata:
    """The columns of a version, apart from `key` and `label`. Threads may share it.

    pyarrow is imported only when values are asked for, so a plain search does without it.
    """

    def __init__(self, manifest: Manifest, columns: Columns) -> None:
        self.types = manifest.columns
        self._columns = columns
        self._whole: dict[str, pa.ChunkedArray] = {}

    @cached_property
    def schema(self) -> "pa.Schema":
        return self._table([], list(self.types)).schema

    def read(self, names: Sequence[str]) -> "pa.Table":
        """Those columns, with a row for each item, in the order of `Columns.rows`. They stay in memory."""
        import pyarrow as pa

        if missing := [name for name in names if name not in self._whole]:
            rows = self._columns.rows
            slabs = np.split(rows, range(_SLAB_ROWS, len(rows), _SLAB_ROWS))
            table = pa.concat_tables(self.take_once(slab, missing) for slab in slabs)
            self._whole |= {name: table[name] for name in missing}
        return pa.table({name: self._whole[name] for name in names})

    def take(self, rows: Array, names: Sequence[str]) -> "pa.Table":
        """Those columns of the (n,) rows, in the given order. Their chunks stay in memory."""
        return self._table(self.records[rows] if names else [], names)

    def take_once(self, rows: Array, names: Sequence[str]) -> "pa.Table":
        """The same for a pass over all items, which keeps nothing."""
        return self._table(self._columns.take(self._columns.readers("records"), rows) if names else [], names)

    @cached_property
    def records(self) -> TextCache:
        """Each row's record."""
        return TextCache(self._columns, "records")

    def _table(self, records: Sequence[str] | Array, names: Sequence[str]) -> "pa.Table":
        from twindex.column_types import from_records

        return from_records(list(records), {name: self.types[name] for name in names})
