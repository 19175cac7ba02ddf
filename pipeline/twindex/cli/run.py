"""`twindex run`"""

from typing import Annotated

import typer

from twindex.cli.build import run_and_report
from twindex.cli.options import AsJson, DryRun
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, megabytes, tell


def run(
    file: Annotated[str, typer.Argument(metavar="JOB.toml", help="The source, index, method and cluster.")],
    collect: Annotated[
        bool, typer.Option("--gc", help="Run gc after the update, even if the file has no [gc] table.")
    ] = False,
    allow_removals: Annotated[
        bool, typer.Option("--allow-removals", help="Go ahead although many items have left the source.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Create or update an index as a job file says."""
    from twindex.api import gc
    from twindex.api.building import run_job
    from twindex.settings.job import load_job

    job = load_job(file)
    if allow_removals:
        job = job.model_copy(update={"allow_removals": True})
    run_and_report(lambda: run_job(job, dry_run=dry_run, progress=progress_display()), as_json)
    if (collect or job.gc) and not dry_run:
        freed = gc(job.index, **(job.gc.model_dump(exclude_none=True) if job.gc else {}))
        tell(
            f"gc removed {counted(len(freed.versions), 'version')}: "
            f"{counted(freed.files, 'file')}, {megabytes(freed.bytes)}."
        )
