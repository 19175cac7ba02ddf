"""A scalar column's values as their writer meant them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from twindex.sources.matrices.columns import as_texts, with_nuls_escaped
from twindex.sources.parquet.files import is_bytes, storage_type


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same values in a type that all of Arrow's functions take. UUIDs become text."""
    if isinstance(column.type, pa.UuidType):
        return pa.chunked_array([[value and str(value) for value in column.to_pylist()]], pa.large_string())
    kind = storage_type(column.type)
    return column.cast(pa.large_string() if pa.types.is_string_view(kind) else kind)


def with_class_names(column: pa.ChunkedArray, feature: Any) -> pa.ChunkedArray:
    """A number that no class has, such as the -1 of a test split, becomes null."""
    is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    if not (is_class and feature.get("names") and pa.types.is_integer(column.type)):
        return column
    names = pa.array(list(map(str, feature["names"])))
    return names.take(pc.index_in(column.cast(pa.int64()), pa.array(range(len(names)))))


def id_texts(column: pa.ChunkedArray) -> list[str]:
    """Ids or labels as text, with "" for nulls and NaN."""
    kind = column.type
    if pa.types.is_floating(kind):  # as pandas makes of integers with a gap
        return ["" if text == "nan" else text for text in as_texts(column.to_numpy())]
    if is_bytes(kind) or pa.types.is_fixed_size_binary(kind):
        return as_texts(column.cast(pa.large_binary()).fill_null(b"").to_numpy())
    return with_nuls_escaped(column.cast(pa.large_string()).fill_null("").to_numpy().tolist())
