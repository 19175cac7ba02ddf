"""Runs a stage's tasks, on a cluster that starts when the first is needed."""

import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from twindex.cluster.base import Cluster
from twindex.cluster.keeper import POLL_SECONDS, Keeper, Start
from twindex.errors import ClusterError
from twindex.numerics.team import Job, Map, Result, Team
from twindex.progress import Progress

if TYPE_CHECKING:
    from twindex.cluster.sending import Sender

_MOST_DEATHS = 8  # of workers that held one task, which need not be the task's fault
_QUIET_SECONDS = 5  # without workers, before the user is told


@dataclass
class StageReport:
    seconds: float = 0.0
    tasks: int = 0
    workers: int = 0  # that ran at least one of them


class _Task(NamedTuple):
    place: int
    job: Any
    deaths: int = 0
    asker: str | None = None  # the worker that needs the shared value with it


class Workers(AbstractContextManager["Workers"]):
    def __init__(self, start: Start, wait: float, progress: Progress) -> None:
        """`wait` is how many seconds a stage may go without any worker."""
        self.progress = progress
        self.stages: dict[str, StageReport] = {}
        self._start, self._wait = start, wait
        self._name = secrets.token_hex(8)
        self._keeper: Keeper | None = None
        self._checks: list[bytes] = []
        self._tidying: list[Callable[[], None]] = []
        self._addresses: dict[str, set[str]] = {}
        self._alone_since: float | None = None
        self._told = False

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        if self._keeper:
            self._keeper.close(error)
        if isinstance(error, Exception):
            for tidy in self._tidying:
                tidy()

    def after_failure(self, tidy: Callable[[], None]) -> None:
        """If the run fails, call `tidy` once the workers that were started for it have ended."""
        self._tidying.append(tidy)

    def warm(self) -> None:
        """Begin to start the cluster, and return at once. If that fails, the first task says so."""
        self._keeper = self._keeper or Keeper(self._start, self._wait)

    def require(self, check: Callable[[], None]) -> None:
        """From now on every worker, however late it joins, calls `check` before its next task.

        A `TwindexError` from it ends the run, and names the worker.
        """
        self._checks.append(pickle.dumps(check))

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
        with closing(self._sender(shared)) as sender:
            yield from self._run(name, function, sender, jobs, rescue)

    def call(self, name: str, function: Callable[[Any, Job], Result], shared: Any, job: Job) -> Result:
        (result,) = self.map(name, function, shared, [job])
        return result

    def team(self, name: str) -> Team:
        """These workers, as training sees them."""

        @contextmanager
        def team(shared: Any) -> Iterator[Map]:
            def spread(function: Callable[[Any, Job], Result], jobs: Sequence[Job], /) -> list[Result]:
                return list(self._run(name, function, sender, jobs, None))

            with closing(self._sender(shared)) as sender:
                yield spread

        return team

    @cached_property
    def _cluster(self) -> Cluster:
        with self.stage("start"):
            self.warm()
            assert self._keeper
            self._keeper.started.wait()
            self._keeper.check()
            cluster = self._keeper.cluster
            assert cluster
            # Time in a batch queue belongs to this stage, not to the first that has tasks.
            while not cluster.scales_itself and not self._threads(cluster):
                time.sleep(POLL_SECONDS / 5)
            return cluster

    def _start_seconds(self) -> float:
        return self.stages["start"].seconds if "start" in self.stages else 0.0

    def _sender(self, shared: Any) -> "Sender":
        client = self._cluster.client
        from twindex.cluster.sending import Sender

        return Sender(client, self._name, self._checks, shared)

    def _run(
        self,
        name: str,
        function: Callable[[Any, Job], Result],
        sender: "Sender",
        jobs: Iterable[Job],
        rescue: Callable[[Job], Job] | None,
    ) -> Iterator[Result]:
        fresh = (_Task(place, job) for place, job in enumerate(jobs))
        again: deque[_Task] = deque()
        running: dict[Future[Any], _Task] = {}
        results: dict[int, bytes] = {}
        next_place = 0
        self._alone_since = None
        while True:
            room = 2 * max(1, self._threads(self._cluster))
            while len(running) < room and (task := again.popleft() if again else next(fresh, None)):
                running[sender.send(name, function, task.job, task.asker)] = task
            if not running:
                return
            for receipt in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                task = running.pop(receipt)
                worker, result = sender.answer(receipt)
                if worker is None:
                    again.append(_rescued(name, task, rescue))
                elif result is None:
                    again.append(task._replace(asker=worker))
                else:
                    results[task.place] = result
                    self._record(name, worker)
            while next_place in results:
                yield pickle.loads(results.pop(next_place))
                next_place += 1

    def _threads(self, cluster: Cluster) -> int:
        """Of all workers. Raises if the cluster has failed, or has been empty for too long."""
        assert self._keeper
        self._keeper.check()
        if threads := self._keeper.threads:
            self._alone_since, self._told = None, False
            return threads
        self._alone_since = self._alone_since or time.monotonic()
        seconds = time.monotonic() - self._alone_since
        if seconds > self._wait:
            raise ClusterError(
                f"the cluster has had no worker for {self._wait:g} seconds. {cluster.advice()}; "
                "--wait, or `wait` in a job file's [cluster], allows more time"
            )
        if seconds > _QUIET_SECONDS and not self._told:
            self._told = True
            self.progress.say(f"Waiting up to {self._wait:g} seconds for a worker.")
        return 0

    def _record(self, name: str, address: str) -> None:
        addresses = self._addresses.setdefault(name, set())
        addresses.add(address)
        report = self.stages.setdefault(name, StageReport())
        report.tasks, report.workers = report.tasks + 1, len(addresses)


def _rescued(name: str, task: _Task, rescue: Callable[[Any], Any] | None) -> _Task:
    if task.deaths >= _MOST_DEATHS:
        raise ClusterError(
            f"workers keep dying in the {name} stage. They may be out of memory or time: "
            "give each 2 GB or more, or use fewer, and run again. Finished work is kept"
        )
    return _Task(task.place, rescue(task.job) if rescue else task.job, task.deaths + 1)
