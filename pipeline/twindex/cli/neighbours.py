"""`twindex neighbours`"""

from dataclasses import asdict
from typing import Annotated

import typer

from twindex.cli.options import (
    AsJson,
    Dashboard,
    DaskReport,
    IndexPath,
    Scheduler,
    Wait,
    WorkerCount,
    check_one_cluster,
    check_order,
)
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, show, show_json


def neighbours(
    index: IndexPath,
    file: Annotated[str, typer.Argument(metavar="FILE.parquet", help="The file to write, or an s3:// URL.")],
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="Neighbours of each item.")] = 10,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    wait: Wait = None,
    dashboard: Dashboard = False,
    dask_report: DaskReport = None,
    as_json: AsJson = False,
) -> None:
    """Write every item's nearest other items to a Parquet file: key, rank, neighbour, distance."""
    from twindex.api import neighbours

    check_one_cluster(workers, scheduler)
    check_order(index, file, "neighbours INDEX FILE.parquet")
    report = neighbours(
        index,
        file,
        k,
        overwrite=overwrite,
        workers=workers,
        scheduler=scheduler,
        wait=wait,
        dashboard=dashboard,
        dask_report=dask_report,
        progress=progress_display(),
    )
    if as_json:
        show_json(asdict(report))
    else:
        show(f"Wrote {counted(report.k, 'neighbour')} for each of {counted(report.items, 'item')} to {file}.")
