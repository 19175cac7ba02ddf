"""Listing a Parquet source, and sharing out its row groups so that none is decoded often.

To reach a row, a task must decode its row group from the start. So a row group is cut into at most
`_MOST_PIECES` pieces, and one task takes all the rows of a piece.
"""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array
from twindex.sources.listing import UNKNOWN_STAMP, Cursor, Listing, stamp_digest, stamp_of
from twindex.sources.parquet.contents import Content
from twindex.sources.parquet.files import read_footer
from twindex.sources.parquet.table import ParquetTable
from twindex.sources.rows import ROW_BITS, RowNames, list_rows

_MOST_PIECES = 16
_LISTED_ROWS = 262_144  # small row groups share a task until it has this many


class Cutting(NamedTuple):
    piece_rows: int  # a row group is cut only if it has more
    shared_rows: int  # one with no more than this may be decoded by any task, as few batches fit in it


EMBEDDINGS = Cutting(piece_rows=524_288, shared_rows=1024)
PICTURES = Cutting(piece_rows=256, shared_rows=256)  # describing a picture costs far more than skipping it


def first_cursors(table: ParquetTable) -> list[Cursor]:
    """One for each file. A fault in the choice of columns is raised here, before any cluster starts."""
    _ = table.key_column, table.options.label_column and table.label_column
    return [json.dumps([number]) for number in range(len(table.files))]


def list_part(table: ParquetTable, content: Content, cursor: Cursor, labelled: bool) -> Listing:
    """List a range of one file's rows. A file's first cursor also divides the rest of it into ranges."""
    number, *bounds = json.loads(cursor)
    if bounds:
        return _list_range(table, content, number, range(*bounds), labelled)
    first, *rest = row_ranges(table, number) or [range(0)]
    listing, file = _list_range(table, content, number, first, labelled), table.parts[number].file
    listing.further = [json.dumps([number, rows.start, rows.stop]) for rows in rest]
    listing.stamp_sum = stamp_digest(file.path, file.stamp)
    listing.remarks = table.remarks()
    return listing


def file_stamps(table: ParquetTable) -> Iterator[tuple[str, int]]:
    if any(file.stamp == UNKNOWN_STAMP for file in table.files):
        return ((part.file.path, part.file.stamp) for part in table.parts)
    return ((file.path, file.stamp) for file in table.files)


def row_ranges(table: ParquetTable, number: int) -> list[range]:
    """A part's rows, in ranges that are each worth a task."""
    pieces, rows = _piece_starts(table, number, EMBEDDINGS), table.parts[number].rows
    firsts = np.unique(pieces // _LISTED_ROWS, return_index=True)[1]
    return [range(*ends) for ends in pairwise([*pieces[firsts].tolist(), rows])]


def streams_of(table: ParquetTable, number: int, rows: Array, cutting: Cutting) -> Array:
    """(n,) uint64 for (n,) rows of a part: equal for those of one piece, and 0 in a small row group."""
    starts, pieces = read_footer(table.parts[number].file).starts, _piece_starts(table, number, cutting)
    group_rows = np.diff(starts)[np.searchsorted(starts, rows, "right") - 1]
    streams = pieces[np.searchsorted(pieces, rows, "right") - 1] + (number << ROW_BITS) + 1
    return np.where(group_rows > cutting.shared_rows, streams, 0).astype(np.uint64)


def _piece_starts(table: ParquetTable, number: int, cutting: Cutting) -> Array:
    starts = read_footer(table.parts[number].file).starts
    sizes = np.diff(starts)
    counts = np.minimum(-(-sizes // cutting.piece_rows), _MOST_PIECES)
    groups = np.repeat(np.arange(len(sizes)), counts)
    nth = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
    pieces: Array = starts[groups] + sizes[groups] * nth // counts[groups]
    return pieces


def _list_range(table: ParquetTable, content: Content, number: int, rows: range, labelled: bool) -> Listing:
    file = table.parts[number].file
    names = table.read_names(number, rows.start, rows.stop, labelled) if rows else RowNames()
    # With another column of ids, a key that the index has may name another row of the same file.
    stamp = stamp_of(file.stamp, file.path, content.column, table.key_column)
    listing = list_rows(names, number, file.path, rows, stamp)
    kept = np.asarray(listing.places) - (number << ROW_BITS)
    listing.streams = streams_of(table, number, kept, PICTURES if content.pictures else EMBEDDINGS)
    listing.skips_repeats = True
    return listing
