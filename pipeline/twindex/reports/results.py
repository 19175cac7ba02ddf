"""Search results as a Parquet file."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.reports.target import check_replaceable
from twindex.search.hits import OWN_COLUMNS, Hits, Matches
from twindex.store.output import write_output


def check_results_target(path: Location) -> str:
    """The absolute path or the URL, if `write_results` may write there."""
    if not (location := absolute(path)).lower().endswith(".parquet"):
        raise InputError(
            f"{location} must end in .parquet; for JSON or CSV, use --format and redirect the output"
        )
    check_replaceable(location, "search results", _holds_results)
    return location


def write_results(path: Location, searches: Sequence[Hits | Matches], columns: Iterable[str]) -> int:
    """Write the `to_arrow` tables of searches whose queries have names. Returns the number of rows."""
    table = pa.concat_tables(found.to_arrow(columns) for found in searches)
    write_output(check_results_target(path), True, partial(pq.write_table, table))
    return len(table)


def _holds_results(file: BinaryIO) -> bool:
    """Sources and queries are Parquet files too, and a slip of the hand must not replace one."""
    try:
        return set(OWN_COLUMNS) <= set(pq.read_schema(file).names)
    except pa.ArrowInvalid:
        return False
