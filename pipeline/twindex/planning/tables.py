"""The tables that planning passes along, in order: LISTED and STORED, then DIFFERENCES, then the PLAN."""

import json
from collections.abc import Sequence
from enum import IntEnum, unique
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from twindex.numerics import Array

HASH = pa.binary(16)
NO_ROW = -1
NOT_LISTED = -1
"""The position of an item that only the index has."""

BySource = list[list[int]]
"""In a summary: from each partition, a count for each of the current version's sources."""

LISTED = pa.schema(
    {
        "key": pa.large_string(),
        "label": pa.large_string(),  # "" for none
        "metadata": pa.large_string(),  # a record, as in `twindex.column_types`
        "link": pa.bool_(),  # reached through a symbolic link
        "stamp": pa.uint64(),  # while it stays the same, so does the content
        "place": pa.large_binary(),  # what the source needs to read the item
        "stream": pa.uint64(),  # the compressed tar that holds the item, or 0
        "position": pa.int64(),  # in the source's order, which is the best for reading
    }
)
"""Items of the source."""

STORED = pa.schema(
    {
        "key": pa.large_string(),
        "label": pa.large_string(),
        "link": pa.bool_(),
        "stamp": pa.uint64(),
        "hash": HASH,
        "metadata": pa.large_string(),
        "row": pa.int64(),
    }
)
"""Items of the store. `row` is in the numbering of `StoredRows`."""

CONTENTS = pa.schema({"hash": HASH, "row": pa.int64()})
"""Which stored row has the features of which content."""

DIFFERENCES = pa.schema(
    [
        *LISTED,
        ("hash", HASH),  # of the content now; null until it is known
        ("old_hash", HASH),
        ("old_row", pa.int64()),  # in the current version, or NO_ROW
        ("relabelled", pa.bool_()),  # its label differs, or whether it is reached through a link
        ("new_metadata", pa.bool_()),  # its record differs
        ("unreadable", pa.bool_()),
    ]
)
"""The items that may differ between the two."""

PLAN = pa.schema(
    [
        *LISTED,
        ("hash", HASH),  # null if it is not known yet
        ("action", pa.int8()),
        ("old_row", pa.int64()),  # the item's row in the current version, or NO_ROW
        ("copy_from", pa.int64()),  # a stored row that has its features, or NO_ROW to read the source
    ]
)
"""What to do with each of those."""


@unique
class Action(IntEnum):
    """What a run does with an item. One that is just as it was has no row in the plan."""

    ADD = 0
    RENAME = 1  # a new key, with the content of one that is removed
    CHANGE = 2  # new content or a new label
    REWRITE = 3  # the same item, stored again for a new descriptor or metric
    REMOVE = 4
    RESTAMP = 5  # only its stamp has changed
    KEEP = 6  # it cannot be read now, so whatever the index has of it stays
    ANNOTATE = 7  # only its metadata has changed, and perhaps its stamp
    REKEY = 8  # the same item, stored again as its source has a new name


WRITES_A_ROW = (Action.ADD, Action.RENAME, Action.CHANGE, Action.REWRITE, Action.REKEY)


def blanks(count: int) -> pa.Array:
    """A column of empty texts."""
    return pa.repeat(pa.scalar("", pa.large_string()), count)


def with_actions(plan: pa.Table, actions: tuple[Action, ...]) -> pa.Table:
    return plan.filter(np.isin(plan["action"].to_numpy(), actions))


def concatenated(tables: list[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *(table.select(schema.names) for table in tables)])


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """The table with some of its columns replaced."""
    for name, values in columns.items():
        field = table.field(name)
        column = values if isinstance(values, pa.ChunkedArray) else pa.array(values, field.type)
        table = table.set_column(table.column_names.index(name), field, column)
    return table


def with_summary(table: pa.Table, **summary: Any) -> pa.Table:
    """Attach what the driver needs to know of a table, such as counts. It goes in the metadata, as JSON."""
    return table.replace_schema_metadata({"summary": json.dumps(summary)})


def summary_of(table: pa.Table) -> Any:
    return json.loads(table.schema.metadata[b"summary"])


def hash_column(hashes: Array) -> pa.Array:
    """Content hashes, (n, 16) uint8, as a column. Zeros mean that there is no hash, and become null."""
    known = pa.py_buffer(np.packbits(hashes.any(axis=1), bitorder="little"))
    return pa.Array.from_buffers(HASH, len(hashes), [known, pa.py_buffer(np.ascontiguousarray(hashes))])


def by_key(table: pa.Table) -> Array:
    """A number for each row that is equal for equal keys."""
    return text_hashes(table["key"].cast(pa.large_binary()).to_pylist())


def text_hashes(texts: Sequence[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))


def by_content(table: pa.Table) -> Array:
    """A number for each row that is equal for equal content: the first 8 bytes of its hash, or 0."""
    column = table["hash"].fill_null(bytes(16)).combine_chunks()
    if not len(column):
        return np.empty(0, np.uint64)
    return np.frombuffer(column.buffers()[1], np.uint64, 2 * len(column), 16 * column.offset)[::2]
