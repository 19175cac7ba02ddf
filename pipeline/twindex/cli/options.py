"""Arguments and options that several commands share."""

from typing import Annotated

import typer

IndexPath = Annotated[str, typer.Argument(metavar="INDEX", help="The index's folder, or an s3:// URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
WorkerCount = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Local worker processes.  [default: one for each core]")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler instead.")]
Wait = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Give up after this long without a worker.  [default: 600]"),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")]


def check_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise typer.BadParameter("give either --workers or --scheduler, not both")
