"""The types of metadata columns, and the records in which an item's values travel and are stored.

A record is a JSON object whose values are all text, such as `{"split":"train","year":"2020"}`, or "" for an
item without values. A missing value is left out. Only the manifest says what type a column has, so parts of a
source can differ in their types, and a column can be widened, without any record being written again.
"""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

ColumnTypes = dict[str, str]
"""Each column's name, and the name of its type."""

ARROW_TYPES = {
    "empty": pa.string(),  # no value shows the type
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "string": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamp_utc": pa.timestamp("us", "UTC"),
}
_RESERVED = ("key", "label")
_TEXT = pa.large_string()
_INT64_DIGITS = 18


def common_type(first: str, second: str) -> str:
    """The type that holds the values of both. Text holds anything."""
    kinds = {first, second} - {"empty"}
    if len(kinds) < 2:
        return kinds.pop() if kinds else "empty"
    if kinds <= {"int64", "float32", "float64"}:
        return "float64"
    return "timestamp" if kinds == {"date", "timestamp"} else "string"


def merged_types(parts: Iterable[Mapping[str, str]]) -> ColumnTypes:
    """All the parts' columns, in the order in which they first occur, each with its `common_type`."""
    kinds: dict[str, list[str]] = {}
    for part in parts:
        for name, kind in part.items():
            kinds.setdefault(name, []).append(kind)
    return {name: reduce(common_type, each) for name, each in kinds.items()}


def to_records(table: pa.Table) -> tuple[pa.Array, ColumnTypes]:
    """A record for each row, and the types of the table's columns. Lists, structs and bytes are left out.

    A column named `key` or `label` gets an underscore after its name, as those words mean an item's own.
    """
    types, members = {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if kind := type_name(column.type):
            while name in _RESERVED or name in types:
                name += "_"
            types[name] = kind if column.null_count < len(column) or kind != "string" else "empty"
            members[name] = _members(name, column, kind)
    if not members:
        return pa.repeat(pa.scalar("", _TEXT), len(table)), types
    bodies = pc.utf8_rtrim(_joined(*(members[name] for name in sorted(members))), ",")
    return pc.if_else(pc.equal(bodies, ""), bodies, _joined("{", bodies, "}")).combine_chunks(), types


def merged_record(first: str, second: str) -> str:
    """The values of both records. Where both have one, the second's counts."""
    if not (first and second):
        return first or second
    values = json.loads(first) | json.loads(second)
    return json.dumps(values, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def from_records(records: Sequence[str], types: Mapping[str, str]) -> pa.Table:
    """The columns that `types` names, with a row for each record."""
    schema = pa.schema({name: ARROW_TYPES[kind] for name, kind in types.items()})
    if not len(records):
        return schema.empty_table()
    lines = "\n".join([record or "{}" for record in records]).encode()
    texts = pa.schema(dict.fromkeys(types, pa.string()))
    return pyarrow.json.read_json(
        io.BytesIO(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(explicit_schema=texts, unexpected_field_behavior="ignore"),
    ).cast(schema)


def type_name(kind: pa.DataType) -> str | None:
    """The type as which a column is stored. None if its values are no scalars."""
    types = pa.types
    if types.is_dictionary(kind):
        return type_name(kind.value_type)
    if types.is_timestamp(kind):
        return "timestamp_utc" if kind.tz else "timestamp"
    if types.is_decimal(kind):
        return "float64" if kind.scale > 0 else "int64" if kind.precision <= _INT64_DIGITS else "string"
    tests = {
        "empty": [types.is_null],
        "bool": [types.is_boolean],
        "uint64": [types.is_uint64],
        "int64": [types.is_integer],
        "float64": [types.is_float64, types.is_duration],
        "float32": [types.is_floating],
        "date": [types.is_date],
        "string": [types.is_string, types.is_large_string, types.is_string_view, types.is_time],
    }
    return next((name for name, some in tests.items() if any(test(kind) for test in some)), None)


def _members(name: str, column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
    """Each value as `"name":"value",`, or "" if it is missing. So is NaN, as pandas uses it."""
    if kind in ("string", "empty"):
        distinct = column.cast(_TEXT).combine_chunks().dictionary_encode()
        escaped = pa.array(map(json.encoder.encode_basestring, distinct.dictionary.to_pylist()), _TEXT)
        quoted = pa.chunked_array([escaped.take(distinct.indices)])
    else:
        if pa.types.is_duration(column.type):
            column = pc.divide(column, pa.scalar(1, pa.duration("s")))
        values = column.cast(ARROW_TYPES[kind], safe=False)  # which drops nanoseconds
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        quoted = _joined('"', values.cast(_TEXT), '"')
    return _joined(json.dumps(name, ensure_ascii=False) + ":", quoted, ",").fill_null("")


def _joined(*parts: str | pa.ChunkedArray) -> pa.ChunkedArray:
    """The parts end to end, row by row. A row with a null part is null."""
    texts = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*texts)
