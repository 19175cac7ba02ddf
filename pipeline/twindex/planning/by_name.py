"""Joining a label file's rows to the items, which must first be in the same partition as their rows.

A row's name fits only items with the same file name, or `name_group`. If it names a folder too, the item lies
in a folder of that name. So partitions go by both, which spreads a collection of `1/cover.png`, `2/cover.png`
and so on. But a bare name, which has no folder, may fit an item anywhere: its group must stay together.
"""

import posixpath
from functools import lru_cache

import numpy as np
import pyarrow as pa

from twindex.numerics import Array
from twindex.planning.tables import text_hashes, with_columns, with_summary
from twindex.sources.labels import LabelRow, match_labels, name_group

LABEL_ROWS = pa.schema({"line": pa.int64(), "key": pa.large_string(), "label": pa.large_string()})

_SLOTS = 1 << 16
_folder_group = lru_cache(4096)(name_group)


def bare_groups(rows: pa.Table) -> Array:
    """(_SLOTS,) bool: which groups have a bare name, by their hashes. A collision keeps more together."""
    bare, names = np.zeros(_SLOTS, bool), rows["key"].to_pylist()
    bare[text_hashes([name_group(name).encode() for name in names if _is_bare(name)]) % _SLOTS] = True
    return bare


def any_bare(parts: list[Array]) -> Array:
    """One result of `bare_groups` from several."""
    return np.logical_or.reduce([np.zeros(_SLOTS, bool), *parts])  # type: ignore[no-any-return]


def by_name(bare: Array, root: str, table: pa.Table) -> Array:
    """A number for each item or row, which is equal for a row and every item that it may name."""
    names = table["key"].to_pylist()
    numbers = text_hashes([name_group(name).encode() for name in names])
    spread = np.flatnonzero(~bare[numbers % _SLOTS])
    numbers[spread] ^= (
        text_hashes([_folder(root, names[at].partition("\0")[0]).encode() for at in spread]) >> 1
    )
    return numbers


def label_items(listed: pa.Table, rows: pa.Table, path: str, root: str) -> pa.Table:
    """The LISTED items with their labels. The summary has examples of items and of unmatched rows."""
    listed = listed.sort_by("position")
    keys, columns = listed["key"].to_pylist(), rows.sort_by("line").to_pydict().values()
    labels, unmatched = match_labels(map(LabelRow, *columns), keys, path, root)
    return with_summary(
        with_columns(listed, label=labels),
        labelled=any(labels),
        unmatched=len(unmatched),
        first_unmatched=unmatched[:1],
        first_items=[(listed["position"][0].as_py(), keys[0])] if keys else [],
    )


def _is_bare(name: str) -> bool:
    """Whether the name leaves the item's folder open. So does one that leads through a link."""
    folders = {_folder("", spelling) for spelling in name.split("\0")}  # see `name_resolver`
    return len(folders) > 1 or bool(folders & {".", ".."})


def _folder(root: str, name: str) -> str:
    """The name of the last folder in a path from `root`, as loosely as a label file may spell it."""
    path = posixpath.normpath(posixpath.join(root, name.strip()).replace("\\", "/"))
    return _folder_group(path.rpartition("/")[0].rpartition("/")[2])
