"""A thread that starts a cluster, checks its health and ends it.

Signals reach only the main thread, so they cannot leave a cluster half started or half released. The checks
are here because Dask's client has no limit for a silent scheduler: it still waited on one after 90 seconds.
"""

import asyncio
import pkgutil
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from twindex.cluster.base import Cluster
from twindex.errors import ClusterError
from twindex.version import VERSION

Start = Callable[[], AbstractContextManager[Cluster]]

POLL_SECONDS = 0.25
_START_GRACE_SECONDS = 3
_LEAST_PATIENCE = 30  # seconds: a scheduler that is only busy can be silent for a while


class Monitor:
    cluster: Cluster  # there once `started` is set, unless `check` raises

    def __init__(self, start: Start, patience: float) -> None:
        """`patience` is how many seconds the scheduler may stay silent."""
        self.workers: set[str] = set()  # the addresses of those that are connected
        self.started = threading.Event()  # or failed to
        self._start, self._patience = start, patience
        self._failure: Exception | None = None
        self._end: Future[BaseException | None] = Future()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="twindex-cluster", daemon=True)

    def start(self) -> None:
        """Begin to start the cluster, unless that has been done."""
        if not self._thread.ident:
            self._thread.start()

    def check(self) -> None:
        """Raise whatever has gone wrong with the cluster."""
        if self._failure:
            raise self._failure
        if self.cluster.client.status != "running":
            raise lost_scheduler()

    def ask(self, method: Callable[[], Awaitable[Any]]) -> Future[Any]:
        """Call one of the client's methods in its event loop, so that no silent peer can block the caller."""

        async def call() -> Any:
            return await method()

        self.check()
        loop: Any = self.cluster.client.loop
        return asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)

    def result_of(self, answer: Future[Any]) -> Any:
        """The result of a finished `ask`. A client that loses its scheduler raises errors of many types."""
        try:
            return answer.result()
        except (OSError, CancelledError):  # a task's own `OSError` arrives as a `ClusterError`
            raise lost_scheduler() from None
        except (RuntimeError, AttributeError):
            self.check()
            raise

    def close(self, error: BaseException | None) -> None:
        """`error` is what ended the run, if it failed."""
        self._end.set_result(error)
        try:
            if self._thread.ident:
                # A start that hangs holds nothing yet, and the thread tidies up whenever it returns.
                self._ended.wait(None if self.started.is_set() else _START_GRACE_SECONDS)
        finally:
            if self.started.is_set():  # a signal may have cut the first wait short
                self._ended.wait()

    def _run(self) -> None:
        try:
            with self._start() as self.cluster:
                try:
                    self._watch()
                except Exception as error:
                    self._failure = error
                    self.started.set()
                self.cluster.failed = isinstance(self._end.result(), Exception)
        except OSError as error:
            self._failure = self._failure or ClusterError(
                f"cannot start the cluster: {error}. Check that its temporary folder can be written "
                "and has space"
            )
        except Exception as error:
            self._failure = self._failure or error
        finally:
            self.started.set()
            self._ended.set()

    def _watch(self) -> None:
        """Until the run ends, keep asking the scheduler which workers it has."""
        while not self._end.done():
            patience = max(self._patience, _LEAST_PATIENCE)
            answer = self.ask(self.cluster.client.nthreads)
            if not wait([answer, self._end], patience, FIRST_COMPLETED).done:
                raise ClusterError(
                    f"the Dask scheduler has not answered for {patience:g} seconds. "
                    "Check it and the network, and run again: finished work is kept"
                )
            if self._end.done():
                return
            earlier, self.workers = self.workers, set(self.result_of(answer))
            if new := self.workers - earlier:
                self.ask(partial(self._check_releases, list(new)))
            self.started.set()
            self.cluster.replace_lost_workers(len(self.workers))
            wait([self._end], POLL_SECONDS)

    async def _check_releases(self, workers: list[str]) -> None:
        """A task checks this too, but never starts on a worker that cannot unpickle its inputs."""
        from twindex.cluster.tasks import other_release

        with suppress(OSError):
            client, name = self.cluster.client, "twindex.version:VERSION"
            answers = await client.run(pkgutil.resolve_name, name, workers=workers, on_error="return")
            for worker, answer in answers.items():
                if isinstance(answer, ImportError):
                    self._failure = cannot_import(f"the worker {worker}", answer)
                elif isinstance(answer, str) and answer != VERSION:
                    self._failure = other_release(f"the worker {worker}", answer, VERSION)


def lost_scheduler() -> ClusterError:
    return ClusterError(
        "lost the Dask scheduler, or it dropped this run's tasks. "
        "Check that it is running, and run again: finished work is kept"
    )


def cannot_import(who: str, error: ImportError) -> ClusterError:
    return ClusterError(
        f"{who} cannot import twindex ({error}). Install twindex {VERSION} on every worker, and run again"
    )
