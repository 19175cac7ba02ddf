"""The column that holds the items' content: choosing it, and reading it a few megabytes at a time."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from twindex.errors import InputError
from twindex.sources.matrices.files import FileVersion
from twindex.sources.parquet.files import (
    READ_ERRORS,
    ParquetPart,
    first_line,
    inspect_parquet,
    is_bytes,
    is_file_struct,
    open_parquet,
    read_footer,
    storage_type,
)
from twindex.sources.parquet.table import ParquetTable, listed, named
from twindex.sources.rows import ROW_BITS

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class Content(NamedTuple):
    column: str
    pictures: bool  # or else embeddings


def element_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of embeddings. None for any other column."""
    if not isinstance(kind := storage_type(kind), _LISTS):
        return None
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
    return kind.value_type if any(test(kind.value_type) for test in tests) else None


def holds_pictures(kind: pa.DataType) -> bool:
    return is_bytes(kind) or is_file_struct(kind)


def choose_content(table: ParquetTable, option: str | None) -> Content:
    """The column that `option` names, or the only one that fits. The first part with any decides."""
    seen: dict[str, pa.DataType] = {}
    for file in table.files:
        part = inspect_parquet(FileVersion.of(table.path, file))
        seen |= {field.name: field.type for field in part.schema}
        fitting = [name for name in part.schema.names if _may_be_content(part, name)]
        if option:
            fitting = list(filter(None, [named(option, fitting)]))
        else:  # ids may be bytes too
            titles = {"id", "key", (table.options.key_column or "").lower()}
            fitting = [name for name in fitting if name.lower() not in titles]
        if len(fitting) > 1:
            raise InputError(
                f"several columns of {table.path} could be indexed: {listed(fitting)}; "
                f"name one, as in {table.path}::{fitting[0]}"
            )
        if fitting:
            return Content(fitting[0], holds_pictures(seen[fitting[0]]))
    columns = listed([f"{name}: {kind}" for name, kind in seen.items()]) or "none"
    raise InputError(
        f"{table.path} has no column {f'`{option}` ' if option else ''}with a list of numbers or the bytes "
        f"of an image in each row. Its columns are {columns}"
    )


def content_types(table: ParquetTable, content: Content) -> dict[int, pa.DataType]:
    """The column's type by the number of each part that has values. A part without the column is refused."""
    types = {}
    for number, part in enumerate(table.parts):
        if not part.rows:
            continue
        kind = part.schema.field(content.column).type if content.column in part.schema.names else None
        if kind is not None and pa.types.is_null(getattr(kind, "value_type", kind)):
            continue  # the writer saw no value, and so no type
        if kind is None or not (holds_pictures(kind) if content.pictures else element_type(kind)):
            what = "pictures" if content.pictures else "embeddings"
            raise InputError(
                f"{part.file.name} has no column `{content.column}` of {what}, as other parts have. "
                f"Write it again, or move it out of {table.path}"
            )
        types[number] = kind
    return types


def _may_be_content(part: ParquetPart, name: str) -> bool:
    kind, feature = part.schema.field(name).type, part.hugging_face_features().get(name)
    if is_file_struct(kind) and isinstance(feature, dict):
        return bool(feature.get("_type", "Image") == "Image")  # sound, video and PDF are stored alike
    return holds_pictures(kind) or element_type(kind) is not None


class ColumnReader:
    """Reads one column by the rows' places, and holds only the batch that it decoded last.

    Parquet can be entered only at the start of a row group. So it goes on from where it is as long as the
    places ascend, and a step back decodes the row group again.
    """

    def __init__(self, table: ParquetTable, column: str, batch_rows: int) -> None:
        self._table, self._column, self._batch_rows = table, column, batch_rows
        self._open_file = ExitStack()
        self._number = -1  # of the part that is open
        self._parquet: pq.ParquetFile = None
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch = pa.nulls(0)
        self._first = self._group_end = 0  # the rows at which `_batch` starts, and its row group ends
        self._damage: OSError | None = None  # why nothing from `_first` to `_group_end` can be read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Raises if the file has changed since the source was opened."""
        self._open_file.close()

    def values_from(self, place: int) -> pa.Array:
        """The value at a place, and any number of those that follow. Raises `OSError` if it is damaged."""
        number, row = divmod(place, 1 << ROW_BITS)
        if number != self._number:
            self._open(number)
        if not self._first <= row < self._group_end:
            self._enter_group(row)
        while not self._damage and row >= self._first + len(self._batch):
            self._first += len(self._batch)
            try:
                self._batch = next(self._batches).column(0)
            except (*READ_ERRORS, StopIteration) as error:
                reason = first_line(error) or "it ends too soon"
                self._damage = OSError(errno.EIO, f"its row group cannot be decoded ({reason})")
        if self._damage:
            raise self._damage.with_traceback(None)
        return self._batch[row - self._first :]

    def _open(self, number: int) -> None:
        self._number, self._first, self._group_end = -1, 0, 0
        self._open_file.close()
        version = self._table.parts[number].file
        self._footer = read_footer(version)
        self._parquet = open_parquet(self._open_file.enter_context(version.open()), self._footer)
        self._number = number

    def _enter_group(self, row: int) -> None:
        group = self._footer.group_of(row)
        self._first, self._group_end = self._footer.starts[group : group + 2].tolist()
        self._batch, self._damage = pa.nulls(0), None
        self._batches = self._parquet.iter_batches(
            self._batch_rows, [group], [self._column], use_threads=False
        )
