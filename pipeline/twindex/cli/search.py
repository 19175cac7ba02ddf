"""`twindex search`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from twindex.cli.options import IndexPath, JsonFormat, check_order
from twindex.cli.text import show, show_csv, show_json, show_table, tell
from twindex.wording import distance_text

if TYPE_CHECKING:
    from twindex.search.index import Hits, Matches

Format = Literal["table", "json", "csv"]


def search(
    index: IndexPath,
    queries: Annotated[
        list[str], typer.Argument(metavar="QUERY...", help="Images, folders of images, or feature files.")
    ],
    k: Annotated[
        int | None, typer.Option("-k", min=1, metavar="N", help="Results for each query.  [default: 10]")
    ] = None,
    rank: Annotated[
        Literal["distance", "hamming", "surrogate"] | None,
        typer.Option(case_sensitive=False, help="How to rank.  [default: distance; hamming if supervised]"),
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Measure the distance to every item.")] = False,
    radius: Annotated[
        int | None, typer.Option(min=0, metavar="R", help="Find all items within this Hamming distance.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Search only the items with this label. Repeat it for any of several."
        ),
    ] = None,
    version: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Search an earlier version.")
    ] = None,
    output: Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print.")] = "table",
    as_json: JsonFormat = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a gallery of the results.")
    ] = None,
) -> None:
    """Find the items that are most like each query."""
    from twindex.api import open as open_index

    if radius is not None and rank not in (None, "hamming"):
        raise typer.BadParameter(f"--radius is a Hamming distance, so it cannot go with --rank {rank}")
    if exact and rank == "surrogate":
        raise typer.BadParameter("--rank surrogate has no exact form")
    check_order(index, queries[-1], "search INDEX QUERY...")
    gallery = html is not None
    if html is not None:
        from twindex.reports.target import check_target

        check_target(html)
    opened = open_index(index, version)
    found: Hits | Matches
    if radius is None:
        found = opened.search(queries, k or 10, rank=rank, exact=exact, label=label, thumbnails=gallery)
    else:
        found = opened.within(queries, radius, label=label, thumbnails=gallery)
        cut = {name: [each[:k] for each in getattr(found, name)] for name in ("keys", "distances", "rows")}
        found = replace(found, **cut)
    for key, reason in found.skipped:
        tell(f"Skipped the query {key}: {reason}")
    results = [
        (query, list(zip(keys.tolist(), distances.tolist(), strict=True)))
        for query, keys, distances in zip(found.queries or (), found.keys, found.distances, strict=True)
    ]
    if html is not None:  # first, as a reader of the results may stop early
        from twindex.reports.galleries import write_search

        with opened.reading():
            write_search(html, opened.snapshot, found)
    show_results(results, "json" if as_json else output)
    if gallery:
        tell(f"Wrote {html}")


def show_results(results: list[tuple[str, list[tuple[str, float]]]], output: Format) -> None:
    if output == "json":
        show_json(
            [
                {"query": query, "results": [{"key": key, "distance": distance} for key, distance in hits]}
                for query, hits in results
            ]
        )
    elif output == "csv":
        rows = ((query, place, *hit) for query, hits in results for place, hit in enumerate(hits, 1))
        show_csv(("query", "rank", "key", "distance"), rows)
    else:
        for number, (query, hits) in enumerate(results):
            if number:
                show()
            show(query)
            lines = [
                (str(place), distance_text(distance), key) for place, (key, distance) in enumerate(hits, 1)
            ]
            show_table(("rank", "distance", "key"), lines, indent="  ")
