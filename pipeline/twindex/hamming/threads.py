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
    """`threads` if it is given, or else as many of this process's cores as the work can keep busy.

    `work` is in bytes of codes compared: the size of the codes times the number of queries.
    """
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
    """Call `function` on each job in up to `threads` threads. Returns the results in the jobs' order."""
    if threads == 1 or len(jobs) <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(min(threads, len(jobs))) as pool:
        return list(pool.map(function, jobs))
