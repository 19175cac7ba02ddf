"""One Parquet file: its footer, and its scalar columns."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.matrices.files import FileVersion

READ_ERRORS = (pa.ArrowException, OSError)
"""What pyarrow raises for a damaged file."""

_BUFFER_BYTES = 2 << 20  # for each column; without a buffer, pyarrow holds a row group's whole column
_BATCH_ROWS = 65_536


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    starts: Array  # (row groups + 1,) each one's first row, and then the file's number of rows

    def group_of(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1


@dataclass(frozen=True)
class ParquetPart:
    """What the driver learns of a file. It is small, however many row groups there are."""

    file: FileVersion
    rows: int
    schema: pa.Schema

    def scalar_types(self) -> dict[str, pa.DataType]:
        """The columns with one plain value in each row.

        They include the file name of a Hugging Face picture, as `image.path`, and an index of pandas that
        is a range of numbers, of which pandas stores only the ends.
        """
        types = {}
        for field in self.schema:
            if is_file_struct(field.type) and field.type.get_field_index("path") >= 0:
                types[f"{field.name}.path"] = field.type.field("path").type
            elif not pa.types.is_nested(storage_type(field.type)):
                types[field.name] = field.type
        return dict.fromkeys(self._ranges(), pa.int64()) | types

    def pandas_index(self) -> list[str]:
        """The columns that hold the index of the data frame which was saved."""
        stored = [name for name in self._index_columns() if name in self.schema.names]
        return stored + list(self._ranges())

    def hugging_face_features(self) -> dict[str, Any]:
        """What `datasets` noted of each column, such as the names of its classes."""
        features: dict[str, Any] = self._notes(b"huggingface").get("info", {}).get("features") or {}
        return features

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, pa.ChunkedArray]:
        """Some of the `scalar_types`' columns, for the rows from `start` up to `stop`."""
        ranges = {name: numbers[start:stop] for name, numbers in self._ranges().items()}
        stored = [name for name in names if name not in ranges]
        table = self._read_stored(stored, start, stop).flatten() if stored else None
        return {
            name: table[name]
            if table is not None and name in stored
            else pa.chunked_array([np.arange(ranges[name].start, ranges[name].stop, ranges[name].step)])
            for name in names
        }

    def _read_stored(self, names: list[str], start: int, stop: int) -> pa.Table:
        footer, batches = read_footer(self.file), []
        groups = range(footer.group_of(start), footer.group_of(stop - 1) + 1)
        row = int(footer.starts[groups.start])
        with _refusing_damage(self.file) as file:
            for batch in open_parquet(file, footer).iter_batches(
                _BATCH_ROWS, groups, names, use_threads=False
            ):
                if row + len(batch) > start:
                    batch.validate(full=True)  # which finds text that is not UTF-8
                    batches.append(batch[max(0, start - row) : stop - row])
                if (row := row + len(batch)) >= stop:
                    return pa.Table.from_batches(batches)
            raise pa.ArrowInvalid(f"its columns end at row {row:,} of {self.rows:,}")

    def _ranges(self) -> dict[str, range]:
        """A range that does not fit was left by a tool which changed the rows. Rows 0, 1, 2 say nothing."""
        ranges = {}
        for index in self._index_columns():
            if isinstance(index, dict) and index.get("kind") == "range":
                numbers = range(index["start"], index["stop"], index["step"])
                name = str(index["name"] or "__index_level_0__")
                telling = index["name"] or numbers != range(self.rows)
                if telling and len(numbers) == self.rows and name not in self.schema.names:
                    ranges[name] = numbers
        return ranges

    def _index_columns(self) -> list[Any]:
        return list(self._notes(b"pandas").get("index_columns", []))

    def _notes(self, writer: bytes) -> Any:
        return json.loads((self.schema.metadata or {}).get(writer, "{}"))


@lru_cache(4096)  # a server opens its source again for each thumbnail
def inspect_parquet(version: FileVersion) -> ParquetPart:
    footer = read_footer(version)
    schema = footer.metadata.schema.to_arrow_schema().with_metadata(
        {
            writer: notes
            for writer, notes in (footer.metadata.metadata or {}).items()
            if writer != b"ARROW:schema"
        }
    )
    if repeated := [name for name in schema.names if len(schema.get_all_field_indices(name)) > 1]:
        raise InputError(f"{version.name} has several columns named `{repeated[0]}`; rename all but one")
    return ParquetPart(version, int(footer.starts[-1]), schema)


@lru_cache(4)  # it takes some kilobytes for each row group
def read_footer(version: FileVersion) -> Footer:
    with _refusing_damage(version) as file:
        metadata = pq.read_metadata(file)
    rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return Footer(metadata, np.cumsum([0, *rows]))


def open_parquet(file: BinaryIO, footer: Footer) -> pq.ParquetFile:
    """A reader that holds about one page of each column at a time."""
    return pq.ParquetFile(
        file,
        metadata=footer.metadata,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def storage_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, behind any extension type or dictionary."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_bytes(kind: pa.DataType) -> bool:
    return storage_type(kind) in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_file_struct(kind: pa.DataType) -> bool:
    """Whether a column holds files as Hugging Face stores them: in a struct of `bytes` and `path`."""
    if not pa.types.is_struct(kind) or kind.get_field_index("bytes") < 0:
        return False
    return is_bytes(content := kind.field("bytes").type) or bool(pa.types.is_null(content))


def first_line(error: Exception) -> str:
    """pyarrow's reason for an error, without the trace that may follow it."""
    return (getattr(error, "strerror", None) or str(error)).partition("\n")[0].rstrip(". ")


@contextmanager
def _refusing_damage(version: FileVersion) -> Iterator[BinaryIO]:
    """Without a file's footer or ids, its rows cannot be told from removed ones. So the run must stop."""
    with version.open() as file:
        try:
            yield file
        except READ_ERRORS as error:
            raise InputError(
                f"cannot read {version.name} as Parquet ({first_line(error)}). "
                "Run again once it is complete, or write it again"
            ) from None
