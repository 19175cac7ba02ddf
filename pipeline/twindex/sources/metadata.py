"""A metadata file: a CSV or Parquet table, one column of which names the items.

Its column of keys is chosen, and its names are matched, by the rules for label files. As there,
`probe_groups` says which keys the choice needs. `MetadataFile` streams the rows, and `match_rows` joins them.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.column_types import ColumnTypes, merged_types, to_records, type_name
from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.cell_types import CellTypes, choose_spellings, typed
from twindex.sources.columns import Table, table_by_cells, table_by_titles
from twindex.sources.features import is_parquet
from twindex.sources.key_column import choose_keys
from twindex.sources.names import Names, name_group, name_resolver
from twindex.sources.options import NO_OPTIONS
from twindex.sources.parquet.listing import row_ranges
from twindex.sources.parquet.table import ParquetTable
from twindex.sources.parquet.values import id_texts
from twindex.sources.roots import Root
from twindex.sources.sheets import SEPARATORS, Row, first_lines, first_rows, parse_rows, read_lines
from twindex.sources.trees import open_tree

METADATA_ROWS = pa.schema(
    {"line": pa.int64(), "key": pa.large_string(), "label": pa.large_string(), "metadata": pa.large_string()}
)
"""A file's rows: the name of an item as `name_resolver` gives it, a label or "", and a record."""

_SAMPLE_ROWS = 5000
_BATCH_ROWS = 65_536
_PANDAS_INDEX = "__index_level_0__"

_Batch = tuple[Array, dict[int, pa.Array]]
"""Some rows' line numbers, and their values by the number of the column."""


def probe_groups(path: str) -> set[str]:
    """The name groups whose keys `MetadataFile` needs. Raises for a file that cannot be read."""
    if Path(path).is_fifo():
        raise InputError(f"{path} is a pipe, which can be read only once; save the metadata to a file")
    if is_parquet(path):
        rows = _parquet_start(path).rows
    else:
        lines = first_lines(read_lines(path))
        rows = [*chain(*(first_rows(lines, each, _SAMPLE_ROWS) for each in SEPARATORS))]
    return {name_group(cell) for row in rows if len(row.cells) > 1 for cell in row.cells}


class MetadataFile:
    """Reads a metadata file. `types` and `remarks` are complete once `rows` is exhausted.

    `root` is the folder at which keys start, and `keys` must hold all those in the groups of `probe_groups`.
    `key_column` is the title that the user gave; if `shared`, it may be meant for another table. The column
    titled `label_column`, if the file has one, holds the items' labels.
    """

    def __init__(
        self,
        path: str,
        root: Root,
        keys: Sequence[str],
        key_column: str | None,
        shared: bool,
        label_column: str | None,
    ) -> None:
        self.types: ColumnTypes = {}
        self.remarks: list[str] = []
        self._path, self._resolve = path, name_resolver(root, path)
        names = Names(keys, root, path)
        find = cache(lambda cell: names.find(self._resolve(cell)))
        table = _parquet_start(path) if is_parquet(path) else _csv_start(path, key_column, find)
        if not table.header.cells:
            raise InputError(
                f"{path} has no header; its first row must name the columns, such as `path,split`"
            )
        if key_column and table._replace(key_option=key_column).titled_keys():
            table = table._replace(key_option=key_column)
        elif key_column and not shared:
            raise InputError(
                f"{path} has no column `{key_column}` (--key-column); "
                f"it has {table.header.titles(range(table.width))}"
            )
        self._table = table
        key_columns = choose_keys(path, table, find, lambda _: False)
        if not key_columns:
            raise InputError(
                f"no column of {path} names an item: it has {table.header.titles(range(table.width))}. "
                "Title that column `key`, or name it with --key-column"
            )
        self._key = key_columns[0]
        self._titles = self._other_titles()
        wanted = label_column and label_column.strip().casefold()
        self._label = next((at for at, title in self._titles.items() if title.casefold() == wanted), None)

    def rows(self) -> Iterator[pa.Table]:
        """The file's rows in batches, as METADATA_ROWS."""
        for lines, columns in self._parquet_batches() if is_parquet(self._path) else self._csv_batches():
            names = id_texts(pa.chunked_array([columns[self._key]]))
            labels = pa.repeat("", len(lines))
            if self._label is not None:
                labels = id_texts(pa.chunked_array([columns[self._label]]))
                labels = [unicodedata.normalize("NFC", label.strip()) for label in labels]
            values = {title: columns[at] for at, title in self._titles.items() if at != self._label}
            records, types = to_records(pa.table(values)) if values else (pa.repeat("", len(lines)), {})
            self.types = merged_types([self.types, types])
            yield pa.table([lines, list(map(self._resolve, names)), labels, records], METADATA_ROWS)

    def _other_titles(self) -> dict[int, str]:
        """The title of each column that is kept, by its number. pandas' row numbers are not."""
        table, filled = self._table, self._table.filled()
        titles = {
            column: title.strip() or f"column {column + 1}"
            for column, title in enumerate(table.header.cells)
            if column not in (self._key, table.index_column) and title != _PANDAS_INDEX
            if title.strip() or column in filled
        }
        for title, count in Counter(titles.values()).items():
            if count > 1:
                raise InputError(f"{self._path} has {count} columns titled `{title}`; rename or remove one")
        return titles

    def _parquet_batches(self) -> Iterator[_Batch]:
        table, first = _open_parquet(self._path), 1
        for rows in row_ranges(table, 0):
            for batch in _scalars(table, rows).combine_chunks().to_batches(_BATCH_ROWS):
                yield np.arange(first, first + len(batch)), dict(enumerate(batch.columns))
                first += len(batch)

    def _csv_batches(self) -> Iterator[_Batch]:
        """The file is read twice, as a column's type depends on its last cell too."""
        seen = {at: CellTypes() for at in self._titles if at != self._label}
        for lines, columns in self._cells():
            named = pc.not_equal(pc.utf8_trim_whitespace(columns[self._key]), "")  # not so a row of units
            for at, column in seen.items():
                column.see(pc.if_else(named, columns[at], ""), lines)
        titled = {self._titles[at]: column for at, column in seen.items()}
        spellings = choose_spellings(self._path, titled, self._table.separator)
        self.remarks += [
            f"`{title}` in {self._path} is text, as {column.misfit[:40]!r} is unlike its other values."
            for title, column in titled.items()
            if column.misfit and title not in spellings
        ]
        for lines, columns in self._cells():
            yield lines, columns | {at: typed(columns[at], spellings.get(self._titles[at])) for at in seen}

    def _cells(self) -> Iterator[_Batch]:
        path, table = self._path, self._table
        rows = (
            row for row in parse_rows(path, read_lines(path), table.separator) if row.line > table.header.line
        )
        width = table.width
        while batch := list(islice(rows, _BATCH_ROWS)):
            if long := next((row for row in batch if "".join(row.cells[width:]).strip()), None):
                raise InputError(
                    f"{path}, line {long.line}: more than the {width} cells of the header; "
                    f"put quotes around a value that holds {table.separator!r}"
                )
            columns = {at: pa.array([row.cell(at) for row in batch]) for at in (self._key, *self._titles)}
            yield np.array([row.line for row in batch]), columns


def match_rows(rows: pa.Table, keys: Sequence[str], path: str, root: Root) -> tuple[Array, Array]:
    """For each key, the index of its row in METADATA_ROWS or -1; and the indices of rows that name no key.

    Raises if two rows give one item different values.
    """
    names, row_of_key, unmatched = Names(keys, root, path), [-1] * len(keys), []
    for row, name in enumerate(rows["key"].to_pylist()):
        if (place := names.find(name)) is None:
            unmatched.append(row)
        elif (earlier := row_of_key[place]) < 0:
            row_of_key[place] = row
        elif any(rows[column][earlier] != rows[column][row] for column in ("label", "metadata")):
            raise InputError(
                f"{path}, {line_word(path)}s {rows['line'][earlier]} and {rows['line'][row]}: both are about "
                f"{keys[place]}, with different values; keep one"
            )
    return np.array(row_of_key, np.int64), np.array(unmatched, np.int64)


def line_word(path: str) -> str:
    """What a message calls a row of that file."""
    return "row" if is_parquet(path) else "line"


def _csv_start(path: str, key_column: str | None, find: Callable[[str], int | None]) -> Table:
    lines = first_lines(read_lines(path))
    titled = table_by_titles(lines, _SAMPLE_ROWS, key_column) or table_by_titles(lines, _SAMPLE_ROWS)
    return titled or table_by_cells(lines, _SAMPLE_ROWS, lambda cell: find(cell) is not None, SEPARATORS)


def _parquet_start(path: str) -> Table:
    """The first rows as text, as if they were a CSV file's."""
    table = _open_parquet(path)
    first = _scalars(table, range(min(_SAMPLE_ROWS, table.parts[0].rows)))
    cells = zip(*map(id_texts, first.columns), strict=True)
    return Table(",", Row(0, first.column_names), [Row(line, list(row)) for line, row in enumerate(cells, 1)])


def _open_parquet(path: str) -> ParquetTable:
    """It is read as a source is, so that both spell an id or a class alike."""
    try:
        table = ParquetTable(path, (open_tree(path).file(""),), NO_OPTIONS)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not table.parts[0].rows:
        raise InputError(f"{path} has no rows; give a file with a row for each item, or `--metadata none`")
    return table


def _scalars(table: ParquetTable, rows: range) -> pa.Table:
    """The columns that can be metadata."""
    columns = table.read_scalars(0, rows)
    return columns.select([field.name for field in columns.schema if type_name(field.type)])
