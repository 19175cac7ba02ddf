"""Dask's performance report."""

import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from twindex.errors import InputError


def checked_report_path(file: str) -> Path:
    """Refuse a path that cannot be written before the run, and not after it."""
    path = Path(file).expanduser().absolute()
    if os.path.isdir(path) or not os.path.isdir(path.parent):  # noqa: PTH112 (these never raise)
        raise InputError(f"cannot write the Dask report to {file}: name a file in a local folder that exists")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):  # noqa: PTH110
        raise InputError(f"cannot write the Dask report to {file}: permission denied")
    return path


async def begin_report(client: Any) -> Callable[[], Awaitable[str]]:
    """Start recording. Returns the function that fetches the report, as HTML that needs no network.

    `distributed.performance_report` works only on the default client, and copies the calling code, with
    any secret in it, into the report.
    """
    start, count = await client.run_on_scheduler(
        lambda dask_scheduler: (time.time(), dask_scheduler.monitor.count)
    )
    await client.get_task_stream(start=0, stop=0)
    return partial(client.scheduler.performance_report, start=start, last_count=count, mode="inline")
