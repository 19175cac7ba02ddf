"""A file of ids, of whichever kind."""

from dataclasses import dataclass, replace
from typing import Protocol

from twindex.errors import InputError
from twindex.sources.features import is_npy, is_parquet
from twindex.sources.ids.text import inspect_text
from twindex.sources.matrices.columns import as_texts
from twindex.sources.matrices.files import FileVersion
from twindex.sources.matrices.npy import NpyArray, npy_array
from twindex.sources.options import ROW_NUMBERS, SourceOptions
from twindex.sources.parquet.table import ParquetTable, listed
from twindex.sources.rows import RowNames
from twindex.sources.trees import File

_KEY_TITLES = ("image_path",), ("id", "key"), ("ids", "keys"), ("path", "filename", "file_name", "image_id")


class IdFile(Protocol):
    """It holds no open file and no ids, so it can be sent to workers."""

    @property
    def file(self) -> FileVersion: ...

    @property
    def rows(self) -> int: ...

    def read_names(self, start: int, stop: int, labelled: bool) -> RowNames: ...


def inspect_ids(file: FileVersion, options: SourceOptions, expected: int, by_path: bool) -> IdFile:
    """`expected` is the number of rows to name. `by_path` prefers clip-retrieval's `image_path` to `id`."""
    if is_parquet(file.name):
        return _ParquetIds.of(file, options, by_path)
    if options.key_column == ROW_NUMBERS:
        raise InputError(f"--key-column none would leave {file.name} unused; drop it with --ids none")
    return _NpyIds.of(file) if is_npy(file.name) else inspect_text(file, options, expected)


@dataclass(frozen=True)
class _NpyIds:
    file: FileVersion
    array: NpyArray  # (rows, 1)

    @classmethod
    def of(cls, file: FileVersion) -> "_NpyIds":
        array = npy_array(file, "save the ids with `numpy.save(path, numpy.asarray(ids, dtype=str))`")
        if array.dtype.kind not in "iufSU" or not array.shape or array.shape[1:] not in ((), (1,)):
            raise InputError(
                f"{file.name} holds {array.dtype} of shape {array.shape}; "
                "ids must be one column of numbers or text"
            )
        return cls(file, replace(array, shape=(array.shape[0], 1)))

    @property
    def rows(self) -> int:
        return self.array.shape[0]

    def read_names(self, start: int, stop: int, labelled: bool) -> RowNames:
        values = self.array.read(start, stop)[0][:, 0]
        texts = as_texts(values)
        return RowNames(
            ["" if text == "nan" else text for text in texts] if values.dtype.kind == "f" else texts
        )


@dataclass(frozen=True)
class _ParquetIds:
    table: ParquetTable

    @classmethod
    def of(cls, file: FileVersion, options: SourceOptions, by_path: bool) -> "_ParquetIds":
        titles = _KEY_TITLES if by_path else (*_KEY_TITLES[1:], _KEY_TITLES[0])
        table = ParquetTable(file.name, (File("", file.stamp),), options, titles)
        if len(names := table.metadata_columns()) == 1:
            table = replace(table, key_titles=((names[0].lower(),),))
        if not table.key_column and table.parts[0].rows and options.key_column != ROW_NUMBERS:
            raise InputError(
                f"{file.name} has no `id` or `key` column; name one of {listed(names)} with --key-column"
            )
        return cls(table)

    @property
    def file(self) -> FileVersion:
        return self.table.parts[0].file

    @property
    def rows(self) -> int:
        return self.table.parts[0].rows

    def read_names(self, start: int, stop: int, labelled: bool) -> RowNames:
        return self.table.read_names(0, start, stop, labelled)
