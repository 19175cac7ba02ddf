"""Arguments and options that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from twindex.errors import InputError
from twindex.locations import MARKER, is_s3

IndexPath = Annotated[str, typer.Argument(metavar="INDEX", help="The index's folder, or an s3:// URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
JsonFormat = Annotated[bool, typer.Option("--json", help="Short for --format json.")]
WorkerCount = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Local worker processes.  [default: one for each core]")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler instead.")]
Wait = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Give up after this long without a worker.  [default: 600]"),
]
Dashboard = Annotated[
    bool, typer.Option("--dashboard", help="Serve Dask's dashboard on 127.0.0.1, and print its address.")
]
DaskReport = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write Dask's performance report to this HTML file.")
]
Upgrade = Annotated[
    bool,
    typer.Option(
        "--upgrade", help="Move an older index to its network's own features and cosines, or to new weights."
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")]


def check_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise typer.BadParameter("give either --workers or --scheduler, not both")


def check_order(index: str, other: str, usage: str) -> None:
    """Names the mistake if the index stands in the place of another argument."""
    with suppress(OSError):
        if not is_s3(index) and Path(other, MARKER).exists() and not Path(index, MARKER).exists():
            raise InputError(f"{index} is not an index, but {other} is. The order is `twindex {usage}`")
