"""The rows of a set of Parquet files: their ids, their labels and their other scalar columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa

from twindex.errors import InputError
from twindex.limits import MAX_ITEMS
from twindex.sources.keys import key_of
from twindex.sources.matrices.files import FileVersion
from twindex.sources.options import ROW_NUMBERS, SourceOptions
from twindex.sources.parquet.files import ParquetPart, inspect_parquet, is_bytes
from twindex.sources.parquet.values import id_texts, plain, with_class_names
from twindex.sources.rows import RowNames
from twindex.sources.trees import File

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_SHARD_OF_SPLIT = re.compile(r"(?:.*/)?(\w+)-\d{5}-of-\d{5}[^/]*")
_MOST_LISTED = 40


@dataclass(frozen=True)
class ParquetTable:
    """What is learnt of the files is kept, and travels with the table when it is pickled."""

    path: str
    files: tuple[File, ...]  # a single file's path is ""
    options: SourceOptions
    key_titles: tuple[tuple[str, ...], ...] = (("id", "key"),)  # in lower case; the first rank to fit decides

    @cached_property
    def parts(self) -> list[ParquetPart]:
        parts = [inspect_parquet(FileVersion.of(self.path, file)) for file in self.files]
        if (rows := sum(part.rows for part in parts)) > MAX_ITEMS:
            raise InputError(f"{self.path} has {rows:,} rows; the limit is {MAX_ITEMS:,} items")
        return parts

    @cached_property
    def scalar_types(self) -> dict[str, pa.DataType]:
        """The columns with one plain value in each row, of all parts that have rows."""
        types: dict[str, pa.DataType] = {}
        for number, part in enumerate(self.parts):
            for name, kind in self._types_of(number).items() if part.rows else ():
                if types.get(name, pa.null()) == pa.null():  # a part without values does not show the type
                    types[name] = kind
        return types

    @cached_property
    def key_column(self) -> str | None:
        """None if the rows go by their numbers."""
        option = self.options.key_column
        if option == ROW_NUMBERS and option not in self.scalar_types:
            return None
        name = self._chosen(option, self.key_titles, "--key-column", "ids") or self._pandas_index()
        for number, part in enumerate(self.parts):
            if name and part.rows and name not in self._types_of(number):
                raise InputError(
                    f"{part.file.name} lacks the column `{name}`, which gives the ids in the other parts. "
                    "Add it, or name another with --key-column"
                )
        return name

    @cached_property
    def label_column(self) -> str | None:
        """None if the user has named a column that only another file has."""
        option = self.options.label_column
        return self._chosen(option, [] if option else [["label"], ["labels"]], "--label-column", "labels")

    def remarks(self) -> list[str]:
        """What to say if the keys are other than a user may expect."""
        name = self.key_column
        if name and _UNNAMED_INDEX.fullmatch(name):
            return [f"The keys of {self.path} are those of the index that pandas stored with it."]
        others = [each for each in self.metadata_columns() if each.lower() != "label"]
        if name or self.options.key_column == ROW_NUMBERS or not others:
            return []
        return [
            f"{self.path} has no `id` or `key` column, so its keys are row numbers. "
            f"--key-column can name one of {listed(others)}."
        ]

    def read_names(self, number: int, start: int, stop: int, labelled: bool) -> RowNames:
        """The rows of a part from `start` up to `stop`. Their labels are read only if `labelled`."""
        key, label = self.key_column, self.label_column if labelled else None
        others = [name for name in self.metadata_columns() if name not in (key, label)]
        columns = self._read(number, {*others, *filter(None, [key, label])}, start, stop)
        metadata = {name: columns[name] for name in others if name in columns}
        return RowNames(
            id_texts(columns[key]) if key else None,
            id_texts(columns[label]) if label and label in columns else None,
            pa.table(metadata) if metadata else None,
        )

    def read_ids(self, number: int, start: int, stop: int) -> list[str] | None:
        """Only the `ids` of `read_names`."""
        key = self.key_column
        return id_texts(self._read(number, {key}, start, stop)[key]) if key else None

    def read_scalars(self, number: int, rows: range) -> pa.Table:
        """All of a part's scalar columns but those of bytes, with any index of pandas."""
        names = [name for name, kind in self._types_of(number).items() if not is_bytes(kind)]
        columns = self._read(number, set(names), rows.start, rows.stop)
        return pa.table({name: columns[name] for name in names})

    def _read(self, number: int, names: set[str], start: int, stop: int) -> dict[str, pa.ChunkedArray]:
        """Those of the columns that the part has. Hugging Face's class numbers become their names."""
        part, constants = self.parts[number], self._constants[number]
        columns = {
            name: pa.chunked_array([pa.repeat(value, stop - start)])
            for name, value in constants.items()
            if name in names
        }
        columns |= part.read([name for name in part.scalar_types() if name in names], start, stop)
        features = part.hugging_face_features()
        return {name: with_class_names(plain(column), features.get(name)) for name, column in columns.items()}

    def _types_of(self, number: int) -> dict[str, pa.DataType]:
        constants = {name: value.type for name, value in self._constants[number].items()}
        return constants | self.parts[number].scalar_types()

    def metadata_columns(self) -> list[str]:
        return [
            name
            for name, kind in self.scalar_types.items()
            if kind != pa.null() and not is_bytes(kind) and not _UNNAMED_INDEX.fullmatch(name)
        ]

    @cached_property
    def _constants(self) -> list[dict[str, pa.Scalar]]:
        """For each part, the columns that its path gives: `year=2020/`, and Hugging Face's `train-*`."""
        found: list[dict[str, str | None]] = []
        for part in self.parts:
            path = key_of(part.file.path)
            shard = _SHARD_OF_SPLIT.fullmatch(path) if part.hugging_face_features() else None
            values: dict[str, str | None] = {"split": shard[1]} if shard else {}
            for name, equals, value in (folder.partition("=") for folder in path.split("/")[:-1]):
                if name and equals:
                    values[unquote(name)] = None if value == _HIVE_NULL else unquote(value)
            found.append(values)
        given = {(name, value) for each in found for name, value in each.items() if value is not None}
        texts = {name for name, value in given if not _INTEGER.fullmatch(value)}  # so that `007` stays
        return [
            {
                name: pa.scalar(value, pa.string()).cast(pa.string() if name in texts else pa.int64())
                for name, value in each.items()
            }
            for each in found
        ]

    def _chosen(self, option: str | None, ranks: Iterable[Sequence[str]], flag: str, what: str) -> str | None:
        """The column that the option names, or else the one with a title of the first rank that has any."""
        names = list(self.scalar_types)
        if option and (name := named(option, names)):
            return name
        if option and names and not self.options.shared_columns:
            raise InputError(f"{self.path} has no column `{option}` for {flag}; choose from {listed(names)}")
        for titles in ranks:
            fitting = [name for name in names if name.lower() in titles]
            if len(fitting) > 1 and not self.options.takes_first:
                raise InputError(
                    f"several columns of {self.path} could hold the {what}: {listed(fitting)}; "
                    f"name one with {flag}"
                )
            if fitting:
                return fitting[0]
        return None

    def _pandas_index(self) -> str | None:
        """The index of the saved data frames, if it has one level.

        In a folder, unnamed numbers do not count: each part's were probably counted from 0.
        """
        indexes = {tuple(part.pandas_index()) for part in self.parts if part.rows}
        levels = indexes.pop() if len(indexes) == 1 else ()
        if len(levels) != 1 or levels[0] not in self.scalar_types:
            return None
        counted = _UNNAMED_INDEX.fullmatch(levels[0]) and pa.types.is_integer(self.scalar_types[levels[0]])
        return None if counted and self.files[0].path else levels[0]


def named(option: str, names: Sequence[str]) -> str | None:
    """The column with exactly that name, or else the only one that differs from it in letter case."""
    alike = [name for name in names if name.casefold() == option.casefold()]
    return option if option in names else alike[0] if len(alike) == 1 else None


def listed(names: Sequence[str]) -> str:
    """Columns as a message names them."""
    rest = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(f"`{name}`" for name in names[:_MOST_LISTED]) + rest
