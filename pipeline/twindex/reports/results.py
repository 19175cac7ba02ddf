"""Search results as a Parquet file."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from twindex.errors import InputError
from twindex.locations import Location
from twindex.reports.target import OutputKind, check_target, replacing
from twindex.search.hits import OWN_COLUMNS, Hits, Matches


def _may_be_results(path: Path) -> bool:
    """Sources and queries are Parquet files too, and a slip of the hand must not replace one."""
    with path.open("rb") as file:
        try:
            return set(OWN_COLUMNS) <= set(pq.read_schema(file).names)
        except pa.ArrowInvalid:
            return not path.stat().st_size


_RESULTS = OutputKind("the results", "search results", "results.parquet", _may_be_results)


def check_results_target(path: Location) -> None:
    """Raise an InputError unless `write_results` may write there."""
    if Path(path).suffix.lower() != ".parquet":
        raise InputError(
            f"{os.fspath(path)} must end in .parquet; for JSON or CSV, use --format and redirect the output"
        )
    check_target(path, _RESULTS)


def write_results(path: Location, searches: Sequence[Hits | Matches], columns: Iterable[str]) -> int:
    """Write the `to_arrow` tables of searches whose queries have names. Returns the number of rows."""
    table = pa.concat_tables(found.to_arrow(columns) for found in searches)
    with replacing(path, _RESULTS) as file:
        pq.write_table(table, file)
    return len(table)
