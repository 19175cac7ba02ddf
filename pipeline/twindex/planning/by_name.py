"""Joining the rows of a label or metadata file to the items, which must be in the same partition as they.

A row's name fits only items with the same file name, or `name_group`. If it names a folder too, the item lies
in a folder of that name. So partitions go by both, which spreads a collection of `1/cover.png`, `2/cover.png`
and so on. But a bare name, which has no folder, may fit an item anywhere: its group must stay together.
"""

import posixpath
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.column_types import merged_record
from twindex.numerics import Array
from twindex.planning.tables import text_hashes, with_columns, with_summary
from twindex.sources.labels import LabelRow, match_labels, name_group
from twindex.sources.metadata import match_rows
from twindex.sources.names import spelled
from twindex.sources.roots import Root, split_key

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


def by_name(bare: Array, root: Root, table: pa.Table) -> Array:
    """A number for each item or row, which is equal for a row and every item that it may name."""
    names = table["key"].to_pylist()
    numbers = text_hashes([name_group(name).encode() for name in names])
    spread = np.flatnonzero(~bare[numbers % _SLOTS])
    numbers[spread] ^= (
        text_hashes([_folder(root, names[at].partition("\0")[0]).encode() for at in spread]) >> 1
    )
    return numbers


def label_items(listed: pa.Table, rows: pa.Table, path: str, root: Root) -> pa.Table:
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


def annotate_items(listed: pa.Table, rows: pa.Table, path: str, root: Root) -> pa.Table:
    """The LISTED items with the values of their METADATA_ROWS, which win over those that the source gave."""
    listed, rows = listed.sort_by("position"), rows.sort_by("line")
    keys = listed["key"].to_pylist()
    row_of_key, unmatched = match_rows(rows, keys, path, root)
    given = rows.select(["label", "metadata"]).take(pa.array(row_of_key, mask=row_of_key < 0))
    labels, records = given["label"].fill_null(""), given["metadata"].fill_null("")
    if pc.any(pc.not_equal(listed["metadata"], "")).as_py():
        records = list(map(merged_record, listed["metadata"].to_pylist(), records.to_pylist()))
    return with_summary(
        with_columns(
            listed, label=pc.if_else(pc.equal(labels, ""), listed["label"], labels), metadata=records
        ),
        matched=len(rows) - len(unmatched),
        unmatched=len(unmatched),
        first_unmatched=[(row["line"], spelled(row["key"])) for row in rows.take(unmatched[:1]).to_pylist()],
        first_items=[(listed["position"][0].as_py(), keys[0])] if keys else [],
    )


def _is_bare(name: str) -> bool:
    """Whether the name leaves the item's folder open. So does one that leads through a link."""
    folders = {_folder("", spelling) for spelling in name.split("\0")}  # see `name_resolver`
    return len(folders) > 1 or bool(folders & {".", ".."})


def _folder(root: Root, name: str) -> str:
    """The name of the last folder in a path from `root`, as loosely as a label file may spell it."""
    path = posixpath.normpath(posixpath.join(*split_key(root, name.strip())).replace("\\", "/"))
    return _folder_group(path.rpartition("/")[0].rpartition("/")[2])
