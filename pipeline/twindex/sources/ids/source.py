"""A source of .npy files whose rows are named by other files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from twindex.errors import InputError
from twindex.sources.features import FeatureSource
from twindex.sources.ids.files import IdFile, inspect_ids
from twindex.sources.listing import UNKNOWN_STAMP, Cursor, Listing, ListingOptions
from twindex.sources.matrices.files import FileVersion
from twindex.sources.options import SourceOptions
from twindex.sources.rows import RowNames
from twindex.sources.trees import File
from twindex.wording import counted


@dataclass(frozen=True)
class NamedFeatures(FeatureSource):
    """Either each part has its own file of ids, or a single file runs through all parts in their order."""

    id_root: str = field(kw_only=True)
    id_files: tuple[File, ...] = field(kw_only=True)  # below `id_root`; a single file's path is ""
    id_origin: str = field(kw_only=True)  # what a message calls the ids; "" if they only number the rows
    options: SourceOptions = field(kw_only=True)

    def __getstate__(self) -> dict[str, Any]:
        return {"_ids": self._ids} | super().__getstate__()

    @property
    def has_columns(self) -> bool:
        return True

    def first_cursors(self) -> list[Cursor]:
        _ = self._ids
        return super().first_cursors()

    def list_part(self, cursor: Cursor, context: ListingOptions) -> Listing:
        listing = super().list_part(cursor, context)
        listing.skips_repeats = True
        return listing

    def file_stamps(self) -> Iterator[tuple[str, int]]:
        if any(file.stamp == UNKNOWN_STAMP for file in (*self.parts, *self.id_files)):
            return (entry for number in range(len(self.parts)) for entry in self._stamps(number))
        named_by = self.id_files * (len(self.parts) // len(self.id_files))
        ids = [(FileVersion(self.id_root, file.path, file.stamp).name, file.stamp) for file in named_by]
        return iter([*super().file_stamps(), *ids])

    @cached_property
    def _ids(self) -> list[tuple[IdFile, int]]:
        """For each part, its file of ids and the row of that at which the part begins."""
        counts = [matrix.rows for matrix in self._matrices]
        if self.id_files[0].path:
            pairs = zip(self.id_files, self._matrices, strict=True)
            return [(self._inspect(file, matrix.rows, matrix.name), 0) for file, matrix in pairs]
        paths = [part.path for part in self.parts]
        for by_name, by_number in zip(paths, in_numeric_order(paths), strict=True):
            if by_name != by_number:
                raise InputError(
                    f"it is unclear in which order {self.id_root} names the parts in {self.path}: {by_name} "
                    f"comes first by name, but {by_number} by number. Pad the numbers with zeros"
                )
        ids = self._inspect(self.id_files[0], sum(counts), self.location)
        return [(ids, first) for first in accumulate(counts[:-1], initial=0)]

    def _inspect(self, file: File, rows: int, features: str) -> IdFile:
        ids = inspect_ids(FileVersion.of(self.id_root, file), self.options, rows, by_path=bool(file.path))
        if ids.rows != rows:
            title = ". If its first line is a title, give that as --key-column" * (ids.rows == rows + 1)
            raise InputError(
                f"{ids.file.name} has {counted(ids.rows, 'id')}, but {features} has {counted(rows, 'row')}; "
                f"give one id for each row, in the same order{title}"
            )
        return ids

    def _stamps(self, number: int) -> list[tuple[str, int]]:
        file = self._ids[number][0].file
        return [*super()._stamps(number), (file.name, file.stamp)]

    def _names(self, number: int, start: int, stop: int, labelled: bool) -> RowNames:
        ids, first = self._ids[number]
        return ids.read_names(first + start, first + stop, labelled) if start < stop else RowNames()

    def _id_facts(self, number: int) -> tuple[object, ...]:
        ids, first = self._ids[number]
        return ids.file.stamp, first, self.options.key_column


def in_numeric_order(paths: Sequence[str]) -> list[str]:
    """Sorted as people count: `part2` before `part10`."""
    return sorted(paths, key=lambda path: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(30), path))
