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

# Room for the IVF lists that phrases probe. They read few vectors twice, so more would only take memory.
_TEXT_CACHE_BYTES = 256 << 20


def search(
    index: IndexPath,
    queries: Annotated[
        list[str] | None,
        typer.Argument(metavar="[QUERY...]", help="Images, folders of images, or feature files."),
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PHRASE", help="Find pictures of this; needs a text model, such as siglip. Repeatable."
        ),
    ] = None,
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

    if not (queries or text):
        raise typer.BadParameter("give a QUERY, such as an image, or --text PHRASE")
    if text and (radius is not None or rank not in (None, "distance")):
        raise typer.BadParameter(
            f"--text cannot go with {'--radius' if radius is not None else f'--rank {rank}'}: "
            "codes are fitted to pictures, and say little about a phrase. Leave it out to rank by distance"
        )
    if radius is not None and rank not in (None, "hamming"):
        raise typer.BadParameter(f"--radius is a Hamming distance, so it cannot go with --rank {rank}")
    if exact and rank == "surrogate":
        raise typer.BadParameter("--rank surrogate has no exact form")
    if queries:
        check_order(index, queries[-1], "search INDEX QUERY...")
    gallery = html is not None
    if html is not None:
        from twindex.reports.target import check_target

        check_target(html)
    opened = open_index(index, version, cache_bytes=None if queries else _TEXT_CACHE_BYTES)
    # They go first, as a refusal of them should not wait for a folder of pictures. They are printed last.
    answers: list[Hits | Matches] = [opened.search_text(text, k or 10, label=label)] if text else []
    if queries and radius is None:
        answers.insert(
            0, opened.search(queries, k or 10, rank=rank, exact=exact, label=label, thumbnails=gallery)
        )
    elif queries and radius is not None:
        near = opened.within(queries, radius, label=label, thumbnails=gallery)
        cut = {name: [each[:k] for each in getattr(near, name)] for name in ("keys", "distances", "rows")}
        answers.insert(0, replace(near, **cut))
    for key, reason in answers[0].skipped:
        tell(f"Skipped the query {key}: {reason}")
    results = [
        (query, list(zip(keys.tolist(), distances.tolist(), strict=True)))
        for found in answers
        for query, keys, distances in zip(found.queries or (), found.keys, found.distances, strict=True)
    ]
    if html is not None:  # first, as a reader of the results may stop early
        from twindex.reports.galleries import write_search

        with opened.reading():
            write_search(html, opened.snapshot, answers)
    show_results(results, "json" if as_json else output, opened.snapshot.cosine)
    if gallery:
        tell(f"Wrote {html}")


def show_results(results: list[tuple[str, list[tuple[str, float]]]], output: Format, cosine: bool) -> None:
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
                (str(place), distance_text(distance, cosine), key)
                for place, (key, distance) in enumerate(hits, 1)
            ]
            show_table(("rank", "distance", "key"), lines, indent="  ")
