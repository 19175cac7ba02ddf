"""Submits a run's tasks to Dask and waits for them, on a cluster that starts when the first is needed."""

import pickle
import secrets
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import CancelledError, wait
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twindex.cluster.base import Cluster
from twindex.cluster.monitor import POLL_SECONDS, Monitor, Start, cannot_import, lost_scheduler
from twindex.cluster.report import begin_report
from twindex.cluster.tracking import Tracker, stage_of
from twindex.errors import ClusterError
from twindex.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

Future = Any
"""A `distributed.Future`. Dask is slow to import, and a run with nothing to do never needs it."""

_MOST_DEATHS = 8
_QUIET_SECONDS = 5  # without workers, before the user is told
_UPDATE_SECONDS = 0.05

_trackers: "weakref.WeakValueDictionary[str, Tracker]" = weakref.WeakValueDictionary()  # by run


class Executor(AbstractContextManager["Executor"]):
    """A run's task graph, built one `submit` at a time. Use it from one thread."""

    def __init__(self, start: Start, wait: float, progress: Progress, report: Path | None = None) -> None:
        """`wait` is how many seconds tasks may go without any worker. Dask's `report` is written on exit."""
        self.progress = progress
        self._wait, self._report = wait, report
        self._monitor = Monitor(start, wait)
        self._run = secrets.token_hex(6)  # in every task's key, as one client may serve several runs
        self._tracker = _trackers[self._run] = Tracker(progress)
        self.stages = self._tracker.reports
        self._checks: list[bytes] = []
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()  # that this made
        self._inputs: weakref.WeakSet[Future] = weakref.WeakSet()  # that a task depends on
        self._fetch_report: Callable[[], Awaitable[str]] | None = None
        self._short_since: float | None = None  # when the wait for a missing worker began
        self._told = False

        self.after_failure: list[Callable[[], None]] = []
        """Called if the run fails, once the workers that were started for it have ended."""
        self.missing_worker: Callable[[], str | None] | None = None
        """Asked many times a second during a wait: which kind of worker the tasks lack, if any."""

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        with ExitStack() as stack:  # runs each of these, last first, whatever the others raise
            for tidy in self.after_failure if isinstance(error, Exception) else []:
                stack.callback(tidy)
            stack.callback(self._monitor.close, error)
            for future in self._futures:
                stack.callback(future.release)
            stack.callback(self._tracker.close, error)
            if self._report and (error is None or isinstance(error, Exception)):
                self._write_report(self._report)

    def warm(self) -> None:
        """Begin to start the cluster, and return at once. If that fails, the first task says so."""
        self._monitor.start()

    @cached_property
    def cluster(self) -> Cluster:
        """Starts it if need be."""
        with self.stage("start"):
            self._monitor.start()
            self._monitor.started.wait()
            self._monitor.check()
            cluster = self._monitor.cluster
            if cluster.dashboard_port:
                self.progress.say(f"Dask's dashboard is at http://127.0.0.1:{cluster.dashboard_port}/status")
            # Time in a batch queue belongs to this stage, not to the first that has tasks.
            while not cluster.scales_itself and not self._monitor.workers:
                self._check_health()
                time.sleep(_UPDATE_SECONDS)
        # The client's own topic, which the scheduler empties once the client has gone.
        cluster.client.subscribe_topic(cluster.client.id, _receive_event)
        if self._report:
            self._fetch_report = self._await(partial(begin_report, cluster.client))
        return cluster

    @property
    def client(self) -> "Client":
        return self.cluster.client

    def submit(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *arguments: Any,
        weight: int = 0,
        beside_inputs: bool = False,
        **placement: Any,
    ) -> Future:
        """Make `function(*arguments)` a Dask task, and return at once.

        Futures among the arguments, also inside lists or other objects, are dependencies: the function gets
        their values. It is defined at module level, changes no argument, and may run twice. `name` is the
        stage, optionally followed by a dash and a detail. `weight` is its share of the stage's progress.
        `beside_inputs` is for a task that takes less time than moving its inputs would, though others share
        them. `placement` may give Dask's `workers`, `resources` or `priority`.
        """
        future = self._submit(name, function, arguments, beside_inputs, **placement)
        self._tracker.submitted(future.key, weight)
        return future

    def share(self, name: str, value: Any) -> Future:
        """Send a value that many tasks need. Unlike scattered data, it outlives the workers that hold it.

        Each worker unpickles it once, so it may cache things there. The future is for `submit` and `gather`.
        """
        _ = self.client  # first, or two threads would import Dask at once
        from twindex.cluster.tasks import Shared

        return self._submit(name, Shared, (pickle.dumps(value, pickle.HIGHEST_PROTOCOL),))

    def gather(self, futures: Iterable[Future]) -> list[Any]:
        """Wait for the futures and fetch their values. Raises as soon as one, or a task before it, fails."""
        if not (futures := list(futures)):
            return []
        client, self._short_since = self.client, None
        from distributed import KilledWorker

        from twindex.cluster.tasks import value_of

        # Dask blames a worker's death on every task that waited there. So deaths count against a task only
        # while no task finishes. One that lives long enough to report its starts is also limited by those,
        # in `_check_health`.
        deaths: Counter[Any] = Counter()
        while True:
            finished = self._tracker.finished
            try:
                return list(map(value_of, self._await(partial(client.gather, futures))))
            except KilledWorker:
                if self._tracker.finished > finished:
                    deaths.clear()
                deaths.update(self._retry_failed())
                _limit_deaths(deaths)
            except ImportError as error:
                time.sleep(4 * POLL_SECONDS)  # for the monitor to find out which worker it was
                self._monitor.check()
                raise cannot_import("a worker", error) from None

    def result(self, future: Future) -> Any:
        return self.gather([future])[0]

    def on_scheduler(self, function: Callable[..., Any]) -> Any:
        """The result of `function(dask_scheduler)`, called in the scheduler.

        The function must be a nested one, so that it is sent as code: the scheduler cannot import twindex.
        """
        return self._await(partial(self.client.run_on_scheduler, function))

    def stage(self, name: str, total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:
        """Time work on the driver, and show its progress through the function that this yields.

        Tasks of this stage that finish inside the block advance it by their weights.
        """
        return self._tracker.on_driver(name, total)

    def require(self, check: Callable[[], None]) -> Callable[[], None]:
        """Every worker, however late it joins, calls `check` before it runs a task submitted from now on.

        A `TwindexError` from it fails the task, and names the worker. Call the returned function to spare
        later tasks the check.
        """
        self._checks.append(pickled := pickle.dumps(check))
        return partial(self._checks.remove, pickled)

    def _submit(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        beside_inputs: bool = False,
        **placement: Any,
    ) -> Future:
        client = self.client
        from distributed.client import ClosedClientError

        from twindex.cluster.tasks import make_task, pack_call

        call, inputs = pack_call(function, arguments)
        # A task that is the first to use each of its inputs is best run where they are.
        anywhere = not inputs or not (beside_inputs or self._inputs.isdisjoint(inputs))
        self._inputs.update(inputs)
        key = f"{name}-0{self._run}{secrets.token_hex(6)}"  # the digit ends the name that Dask shows
        task = make_task(key, call, inputs, (client.id, self._run, tuple(self._checks)), anywhere)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = client.get({key: task}, key, sync=False, fifo_timeout=0, **placement)
        except (ClosedClientError, CancelledError):
            raise lost_scheduler() from None
        self._futures.add(future)
        return future

    def _await(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """The result of one of the client's methods. Meanwhile, show progress and check the cluster."""
        answer = self._monitor.ask(call)
        while not wait([answer], _UPDATE_SECONDS).done:
            self._tracker.update(waiting=True)
            self._check_health()
        self._tracker.update()
        return self._monitor.result_of(answer)

    def _check_health(self) -> None:
        self._monitor.check()
        _limit_deaths(self._tracker.attempts)
        missing = self.missing_worker() if self.missing_worker else None
        if not (missing := missing if self._monitor.workers else "worker"):
            self._short_since, self._told = None, False
            return
        self._short_since = self._short_since or time.monotonic()
        seconds = time.monotonic() - self._short_since
        if seconds > self._wait:
            raise ClusterError(
                f"the cluster has had no {missing} for {self._wait:g} seconds. "
                f"{self._monitor.cluster.advice()}; --wait, or `wait` in a job file's [cluster], allows "
                "more time. Finished work is kept"
            )
        if seconds > _QUIET_SECONDS and not self._told:
            self._told = True
            self.progress.say(f"Waiting up to {self._wait:g} seconds for a {missing}.")

    def _retry_failed(self) -> list[Any]:
        """Have Dask retry all of this run's failed tasks. Returns the keys where the failures began.

        `Client.retry` raises `KeyError` if the future of one was dropped, and a task with two failed inputs
        waits for ever unless both are retried in one step. So the scheduler itself looks for them.
        """
        run = self._run

        def retry(dask_scheduler: Any) -> list[Any]:
            tasks = dask_scheduler.tasks.values()
            failed = {task for task in tasks if task.state == "erred" and run in str(task.key)}
            unvisited, first = list(failed), []
            while unvisited:  # which also leads to the tasks of a shuffle, whose keys are Dask's own
                task = unvisited.pop()
                causes = {each for each in task.dependencies if each.state == "erred"}
                first += [] if causes else [task.key]
                unvisited += causes - failed
                failed |= causes
            dask_scheduler.stimulus_retry(first)
            return first

        return list(self.on_scheduler(retry))

    def _write_report(self, path: Path) -> None:
        """A report that cannot be written gives a warning, and does not fail the run."""
        if not self._fetch_report:
            self.progress.say(f"No task ran, so there is no Dask report to write to {path}.")
            return
        self._tracker.attempts.clear()  # or whatever ended the run would end this wait too
        self._short_since = None
        try:
            path.write_text(self._await(self._fetch_report), encoding="utf-8")
            self.progress.say(f"Wrote Dask's report to {path}.")
        except Exception as error:
            self.progress.say(f"Warning: could not write Dask's report to {path}: {error}.")


def _limit_deaths(deaths: Counter[Any]) -> None:
    for key, count in deaths.most_common(1):
        if count > _MOST_DEATHS:
            raise ClusterError(
                f"workers keep dying in the {stage_of(key)} stage. They may be out of memory or time: "
                "give each 2 GB or more, or use fewer, and run again. Finished work is kept"
            )


def _receive_event(event: tuple[float, Any]) -> None:
    """Runs in the client's thread. One client may serve several runs, and Dask uses this topic too."""
    if isinstance(message := event[1], dict) and (tracker := _trackers.get(message.get("run", ""))):
        tracker.events.append((time.monotonic(), message))
