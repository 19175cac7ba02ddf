"""Printing search results, from the records of `Hits.records`."""

from collections.abc import Sequence
from typing import Any, Literal

from twindex.cli.text import show, show_csv, show_json, show_table, visible
from twindex.wording import distance_text

Format = Literal["table", "json", "csv"]


def show_results(records: list[dict[str, Any]], columns: Sequence[str], form: Format, cosine: bool) -> None:
    """`columns` are those that each result has besides its key and distance."""
    if form == "json":
        show_json(records)
    elif form == "csv":
        rows = (
            (record["query"], rank, *map(_cell, result.values()))
            for record in records
            for rank, result in enumerate(record["results"], 1)
        )
        show_csv(("query", "rank", "key", "distance", *columns), rows)
    else:
        for number, record in enumerate(records):
            if number:
                show()
            show(record["query"])
            lines = [
                (
                    str(rank),
                    distance_text(result["distance"], cosine),
                    *(visible(str(_cell(result[name]))) for name in columns),
                    result["key"],
                )
                for rank, result in enumerate(record["results"], 1)
            ]
            show_table(("rank", "distance", *map(visible, columns), "key"), lines, indent="  ")


def _cell(value: str | float | None) -> str | float:
    """Truths are spelt as in JSON and in conditions, and a missing value is blank."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else value
