"""`twindex evaluate`"""

from typing import Annotated

import typer

from twindex.cli.options import AsJson, IndexPath
from twindex.cli.progress import progress_display
from twindex.cli.text import show, show_json, show_table, tell


def evaluate(
    index: IndexPath,
    as_json: AsJson = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a page with the figures and their plots.")
    ] = None,
) -> None:
    """Measure an index's recall, list balance and codes, and its precision if it has labels."""
    from twindex.api import evaluate
    from twindex.reports.tables import headline, tables

    found = evaluate(index, html=html, progress=progress_display())
    if as_json:
        show_json(found.to_dict())
    else:
        show(f"Version {found.version}: {headline(found)}.")
        for table in tables(found).values():
            show()
            show(table.title)
            # The empty last column lets every real one be flush right.
            show_table([*table.header, ""], ([*row, ""] for row in table.rows), indent="  ")
            for note in table.notes:
                show(f"  {note}")
    if html is not None:
        tell(f"Wrote {html}")
