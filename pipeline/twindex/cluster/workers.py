"""Runs a stage's tasks, on a cluster that starts when the first is needed."""

import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from twindex.cluster.base import Cluster
from twindex.errors import ClusterError
from twindex.numerics.team import Job, Map, Result, Team
from twindex.progress import Progress

_POLL_SECONDS = 0.25
_MOST_DEATHS = 8  # of workers that held one task, which need not be the task's fault


@dataclass
class StageReport:
    seconds: float = 0.0
    tasks: int = 0
    workers: int = 0  # that ran at least one of them


class _Task(NamedTuple):
    place: int
    job: Any
    deaths: int = 0


class Workers(AbstractContextManager["Workers"]):
    def __init__(
        self, start: Callable[[], AbstractContextManager[Cluster]], wait: float, progress: Progress
    ) -> None:
        """`wait` is how many seconds a stage may go without any worker."""
        self.progress = progress
        self.stages: dict[str, StageReport] = {}
        self._start, self._wait = start, wait
        self._stack = ExitStack()
        self._addresses: dict[str, set[str]] = {}
        self._threads, self._counted, self._staffed = 0, 0.0, 0.0

    def __exit__(self, *details: Any) -> None:
        self._stack.close()

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Time a stage, and show its progress through the function that this yields."""
        start, starting = time.perf_counter(), self._start_seconds()
        with self.progress.stage(name, total) as advance:
            yield advance
        seconds = time.perf_counter() - start - (self._start_seconds() - starting if name != "start" else 0)
        self.stages.setdefault(name, StageReport()).seconds += seconds

    def map(
        self,
        name: str,
        function: Callable[[Any, Job], Result],
        shared: Any,
        jobs: Iterable[Job],
        rescue: Callable[[Job], Job] | None = None,
    ) -> Iterator[Result]:
        """`function(shared, job)` for each job, in order. Only a few jobs are held at a time.

        A job whose worker died runs again, after `rescue` has had the chance to make it safer.
        """
        with self._sharing(shared) as token:
            yield from self._run(name, function, token, jobs, rescue)

    def call(self, name: str, function: Callable[[Any, Job], Result], shared: Any, job: Job) -> Result:
        (result,) = self.map(name, function, shared, [job])
        return result

    def team(self, name: str) -> Team:
        """These workers, as training sees them."""

        @contextmanager
        def team(shared: Any) -> Iterator[Map]:
            def spread(function: Callable[[Any, Job], Result], jobs: Sequence[Job], /) -> list[Result]:
                return list(self._run(name, function, token, jobs, None))

            with self._sharing(shared) as token:
                yield spread

        return team

    @cached_property
    def _cluster(self) -> Cluster:
        with self.stage("start"):
            return self._stack.enter_context(self._start())

    def _start_seconds(self) -> float:
        return self.stages["start"].seconds if "start" in self.stages else 0.0

    @contextmanager
    def _sharing(self, shared: Any) -> Iterator[str]:
        client = self._cluster.client
        from twindex.cluster.tasks import Shared

        token = f"twindex-{secrets.token_hex(8)}"
        with _scheduler_errors():
            client.register_plugin(Shared(token, shared), name=token)
        try:
            yield token
        finally:
            if client.status == "running":
                with suppress(OSError, KeyError, CancelledError):
                    client.unregister_worker_plugin(token)

    def _run(
        self,
        name: str,
        function: Callable[[Any, Job], Result],
        token: str,
        jobs: Iterable[Job],
        rescue: Callable[[Job], Job] | None,
    ) -> Iterator[Result]:
        from distributed import KilledWorker

        from twindex.cluster.tasks import run_task

        client = self._cluster.client
        fresh = (_Task(place, job) for place, job in enumerate(jobs))
        again: deque[_Task] = deque()
        running: dict[Any, _Task] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        results: dict[int, Result] = {}
        next_place = 0
        self._staffed = time.monotonic()
        try:
            while True:
                room = 2 * max(1, self._count_threads())
                while len(running) < room and (task := again.popleft() if again else next(fresh, None)):
                    pickled = pickle.dumps((function, task.job), pickle.HIGHEST_PROTOCOL)
                    with _scheduler_errors():
                        future = client.submit(
                            run_task, token, pickled, key=f"{name}-{secrets.token_hex(16)}"
                        )
                    running[future] = task
                    future.add_done_callback(finished.put)
                if not running:
                    return
                try:
                    future = finished.get(timeout=_POLL_SECONDS)
                except Empty:
                    continue
                task = running.pop(future)
                try:
                    with _scheduler_errors():
                        address, results[task.place] = self._fetch(future)
                except KilledWorker:
                    if task.deaths >= _MOST_DEATHS:
                        raise ClusterError(
                            f"workers keep dying in the {name} stage. They may be out of memory or time: "
                            "give each 2 GB or more, or use fewer, and run again. Finished work is kept"
                        ) from None
                    again.append(_Task(task.place, rescue(task.job) if rescue else task.job, task.deaths + 1))
                    continue
                finally:
                    future.release()
                self._record(name, address)
                while next_place in results:
                    yield results.pop(next_place)
                    next_place += 1
        finally:
            for future in running:
                future.release()

    def _fetch(self, future: Any) -> Any:
        """If its worker has just died, Dask computes the result again, which may wait for a new worker."""
        seconds = 2.0
        while True:
            try:
                return future.result(timeout=seconds)
            except TimeoutError:
                if future.status == "error":
                    raise
                self._count_threads()
                seconds *= 2

    def _count_threads(self) -> int:
        now = time.monotonic()
        if now - self._counted >= _POLL_SECONDS:
            self._cluster.tend()
            with _scheduler_errors():
                self._threads, self._counted = sum(self._cluster.client.nthreads().values()), now
        if self._threads:
            self._staffed = now
        elif now - self._staffed > self._wait:
            raise ClusterError(
                f"the cluster has had no worker for {self._wait:g} seconds. Start workers, or look at their "
                "logs or the batch queue; the cluster setting `wait` allows more time"
            )
        return self._threads

    def _record(self, name: str, address: str) -> None:
        addresses = self._addresses.setdefault(name, set())
        addresses.add(address)
        report = self.stages.setdefault(name, StageReport())
        report.tasks, report.workers = report.tasks + 1, len(addresses)


@contextmanager
def _scheduler_errors() -> Iterator[None]:
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    try:
        yield
    except (CommClosedError, ClosedClientError, CancelledError) as error:
        raise ClusterError(
            f"lost the Dask scheduler ({type(error).__name__}). Run again: finished work is kept"
        ) from None
