"""Timing an index in a process of its own.

That keeps the libraries' thread pools apart, shows each one's memory, and lets two releases of twindex take
turns. So this module must not import twindex.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.search.datasets import DataSet, recall


class Setting(NamedTuple):
    breadth: int = 0  # lists to probe, or the width of a graph's beam
    shortlist: int = 0  # candidates to re-rank; 0 if the index does not re-rank


class Calls(NamedTuple):
    """Each takes (n, d) queries, and gives their K nearest rows, as integers or as strings of digits."""

    batch: Callable[[np.ndarray], np.ndarray]
    single: Callable[[np.ndarray], np.ndarray]  # n is 1


Searcher = Callable[[Setting, str | None], Calls]
"""An open index: it gives the calls for a setting and a filter's name. That step is not timed."""


class Timing(NamedTuple):
    """Times are seconds for one query."""

    recall: float
    batch: float  # CPU time of one call with all the queries, divided by their number
    median: float  # of calls with one query each
    p99: float


@dataclass(frozen=True)
class Workload:
    queries: int  # in the batch
    calls: int  # with one query each, unless they take over `seconds`
    seconds: float
    batch_seconds: float = 0  # a shorter batch is repeated for this long, and the best time counts
    among: str | None = None  # a filter's name


def one_process(package: Path | None = None) -> ProcessPoolExecutor:
    """A new interpreter. It imports twindex from the folder `package`, if that is given."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_from, (package,))


class Contender:
    """The searcher that `opener(dataset)` returns, in its own process."""

    def __init__(
        self, opener: Callable[[DataSet], Searcher], dataset: DataSet, package: Path | None = None
    ) -> None:
        self._dataset, self._process = dataset, one_process(package)
        self._process.submit(_open, opener, dataset).result()

    def time(self, setting: Setting, workload: Workload) -> Timing:
        return self._process.submit(_time, self._dataset, setting, workload).result()

    def resident_bytes(self) -> int:
        return self._process.submit(_resident_bytes).result()

    def close(self) -> None:
        self._process.shutdown()


_searcher: Searcher


def _import_from(package: Path | None) -> None:
    if package:
        sys.path.insert(0, str(package))


def _open(opener: Callable[[DataSet], Searcher], dataset: DataSet) -> None:
    global _searcher
    _searcher = opener(dataset)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _time(dataset: DataSet, setting: Setting, workload: Workload) -> Timing:
    calls, queries = _searcher(setting, workload.among), dataset["queries"][: workload.queries].copy()
    batches: list[float] = []
    while not batches or sum(batches) < workload.batch_seconds:
        start = time.process_time()
        found = calls.batch(queries)
        batches.append(time.process_time() - start)

    latencies, deadline = [], time.process_time() + workload.seconds
    for query in queries[: workload.calls, None]:
        start = time.perf_counter()
        calls.single(query)
        latencies.append(time.perf_counter() - start)
        if len(latencies) % 10 == 0 and time.process_time() > deadline:
            break
    share = recall(found.astype(np.int64), dataset.neighbours(among=workload.among))
    return Timing(share, min(batches) / len(queries), *np.percentile(latencies, [50, 99]).tolist())
