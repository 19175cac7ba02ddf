"""Share a search among Python threads. The kernels release the GIL; numba's own pool is not re-entrant."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from twindex.checks import whole_number

Job = TypeVar("Job")
Result = TypeVar("Result")

_WORK_PER_THREAD = 1 << 28  # bytes of codes times queries: about a millisecond


def thread_count(threads: int | None, work: int) -> int:
    """As asked, or else the cores that this process may use and that `work` can keep busy."""
    if threads is not None:
        return whole_number("threads", threads, 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allowed = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    return max(1, min(cores, int(allowed) if allowed.isdecimal() else cores, work // _WORK_PER_THREAD))


def split(count: int, parts: int) -> list[slice]:
    """range(count) as at most `parts` even runs, none of them empty."""
    parts = min(parts, count)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def run_all(function: Callable[[Job], Result], jobs: Sequence[Job], threads: int) -> list[Result]:
    """The results, in the order of the jobs."""
    if threads == 1 or len(jobs) <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(min(threads, len(jobs))) as pool:
        return list(pool.map(function, jobs))
