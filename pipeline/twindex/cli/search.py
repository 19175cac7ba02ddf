"""`twindex search`"""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from twindex.cli.options import IndexPath, JsonFormat, check_order
from twindex.cli.results import Format, show_results
from twindex.cli.text import counted, tell

if TYPE_CHECKING:
    from twindex.search.hits import Hits, Matches
    from twindex.search.index import Index

# Room for the IVF lists that phrases probe. They read few vectors twice, so more would only take memory.
_TEXT_CACHE_BYTES = 256 << 20
_MOST_EXPLAINED = 10  # conditions; each takes a pass over all items


def search(
    index: IndexPath,
    queries: Annotated[
        list[str] | None,
        typer.Argument(metavar="QUERY", help="Images, folders of images, or feature files."),
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PHRASE", help="Find pictures of this; needs a text model, such as siglip. Repeatable."
        ),
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(
            "--key", metavar="KEY", help="Find the neighbours of this item of the index. Repeatable."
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
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="Search only the items that meet this, such as split=train, 'year>=2020' or 'key=val/*'. "
            "Repeatable.",
        ),
    ] = None,
    max_distance: Annotated[
        float | None, typer.Option(metavar="D", help="Leave out results that are farther than this.")
    ] = None,
    version: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Search an earlier version.")
    ] = None,
    show: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Show label, or a column of metadata; '*' for all. Repeatable."),
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="How to print.  [default: table]")
    ] = None,
    as_json: JsonFormat = False,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.parquet", help="Write the results to this file or s3:// URL, and print none."
        ),
    ] = None,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a gallery of the results.")
    ] = None,
) -> None:
    """Find the items that are most like each query."""
    from twindex.api import open as open_index
    from twindex.search.hits import column_titles

    if not (queries or text or key):
        raise typer.BadParameter("give a QUERY, such as an image, or --text PHRASE, or --key KEY")
    _check_ranking(bool(text), rank, exact, radius)
    if max_distance is not None and math.isnan(max_distance):
        raise typer.BadParameter("--max-distance must be a number")
    if queries:
        check_order(index, queries[-1], "search INDEX QUERY...")
    _check_files(html, output)
    opened = open_index(index, version, cache_bytes=None if queries or key else _TEXT_CACHE_BYTES)
    titles = column_titles(opened.table, show or ())
    _explain_empty_filter(opened, label, where)

    # Phrases and keys go first, as a refusal of them should not wait for a folder of pictures.
    # They are printed last.
    among: dict[str, Any] = {"label": label, "where": where}
    searches: list[Hits | Matches] = [opened.search_text(text, k or 10, **among)] if text else []
    if radius is None:
        ranked: dict[str, Any] = {**among, "k": k or 10, "rank": rank, "exact": exact}
        searches += [opened.search_keys(key, **ranked)] if key else []
        searches += [opened.search(queries, thumbnails=bool(html), **ranked)] if queries else []
    else:
        searches += [opened.within_keys(key, radius, **among)] if key else []
        searches += [opened.within(queries, radius, thumbnails=bool(html), **among)] if queries else []
        searches = [near.first([k] * len(near.keys)) if k else near for near in searches]
    searches.reverse()
    if max_distance is not None:
        searches = [found.up_to(max_distance) for found in searches]
    for name, reason in searches[0].skipped:
        tell(f"Skipped the query {name}: {reason}")

    # Files first, as a reader of the printed results may stop early.
    if html is not None:
        from twindex.reports.galleries import write_search

        with opened.reading():
            write_search(html, opened.snapshot, searches)
    if output is not None:
        from twindex.reports.results import write_results

        tell(f"Wrote {counted(write_results(output, searches, show or ['*']), 'result')} to {output}")
    if form or as_json or output is None:
        records = [record for found in searches for record in found.records(show or ())]
        show_results(
            records, [*titles.values()], "json" if as_json else form or "table", opened.snapshot.cosine
        )
    if html is not None:
        tell(f"Wrote {html}")


def _check_ranking(text: bool, rank: str | None, exact: bool, radius: int | None) -> None:
    if text and (radius is not None or rank not in (None, "distance")):
        raise typer.BadParameter(
            f"--text cannot go with {'--radius' if radius is not None else f'--rank {rank}'}: "
            "codes are fitted to pictures, and say little about a phrase. Leave it out to rank by distance"
        )
    if radius is not None and rank not in (None, "hamming"):
        raise typer.BadParameter(f"--radius is a Hamming distance, so it cannot go with --rank {rank}")
    if exact and rank == "surrogate":
        raise typer.BadParameter("--rank surrogate has no exact form")


def _check_files(html: str | None, output: str | None) -> None:
    if html is not None:
        from twindex.reports.target import check_target

        check_target(html)
    if output is not None:
        from twindex.reports.results import check_results_target

        check_results_target(output)


def _explain_empty_filter(index: "Index", label: list[str] | None, where: list[str] | None) -> None:
    """If no item passes the filter, say so, and name the conditions that none meets even by themselves."""
    if not where or index.count(label=label, where=where):
        return
    unmet = [condition for condition in where[:_MOST_EXPLAINED] if not index.count(where=condition)]
    if unmet:
        tell(f"No item matches {' or '.join(map(repr, unmet))}, so there are no results.")
    else:
        tell("No item matches all of the filter's conditions together, so there are no results.")
