"""A thread that starts a cluster, checks its health and ends it.

Signals reach only the main thread, so they cannot leave a cluster half started or half released. The checks
are here because Dask's client has no limit for a silent scheduler: it still waited on one after 90 seconds.
"""

import asyncio
import pkgutil
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from twindex.cluster.base import Cluster
from twindex.errors import ClusterError
from twindex.version import VERSION

if TYPE_CHECKING:
    from distributed import Client

Start = Callable[[], AbstractContextManager[Cluster]]

POLL_SECONDS = 0.25
_START_GRACE_SECONDS = 3
_LEAST_PATIENCE = 30  # seconds: a scheduler that is only busy can be silent for a while


class Monitor:
    def __init__(self, start: Start, patience: float) -> None:
        """`patience` is how many seconds the scheduler may stay silent."""
        self.cluster: Cluster | None = None  # set once `workers` is known
        self.workers: set[str] = set()  # the addresses of those that are connected
        self.started = threading.Event()  # or failed to
        self._start, self._patience = start, patience
        self._failure: Exception | None = None
        self._end: Future[BaseException | None] = Future()
        self._ended = threading.Event()
        threading.Thread(target=self._run, name="twindex-cluster", daemon=True).start()

    def check(self) -> None:
        """Raise whatever has gone wrong with the cluster."""
        if self._failure:
            raise self._failure

    def close(self, error: BaseException | None) -> None:
        """`error` is what ended the run, if it failed."""
        self._end.set_result(error)
        try:
            # A start that hangs holds nothing yet, and the thread tidies up whenever it returns.
            self._ended.wait(None if self.started.is_set() else _START_GRACE_SECONDS)
        finally:
            if self.started.is_set():  # a signal may have cut the first wait short
                self._ended.wait()

    def _run(self) -> None:
        try:
            with self._start() as cluster:
                try:
                    self._watch(cluster)
                except Exception as error:
                    self._failure = error
                    self.started.set()
                cluster.failed = isinstance(self._end.result(), Exception)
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

    def _watch(self, cluster: Cluster) -> None:
        while (workers := self._ask_for_workers(cluster.client)) is not None:
            if new := workers - self.workers:
                in_loop(cluster.client, partial(self._check_releases, cluster.client, list(new)))
            self.workers, self.cluster = workers, cluster
            self.started.set()
            cluster.replace_lost_workers(len(workers))
            if wait([self._end], POLL_SECONDS).done:
                return

    def _ask_for_workers(self, client: "Client") -> set[str] | None:
        """Their addresses, or None if the run ends first."""
        answer = in_loop(client, client.nthreads)
        patience = max(self._patience, _LEAST_PATIENCE)
        deadline = time.monotonic() + patience
        while not wait([answer, self._end], POLL_SECONDS, FIRST_COMPLETED).done:
            if client.status != "running":
                raise lost_scheduler()
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the Dask scheduler has not answered for {patience:g} seconds. "
                    "Check it and the network, and run again: finished work is kept"
                )
        try:
            return None if self._end.done() else set(answer.result())
        except (OSError, RuntimeError, AttributeError, CancelledError):  # a closing client raises them all
            raise lost_scheduler() from None

    async def _check_releases(self, client: "Client", workers: list[str]) -> None:
        """A task checks this too, but never starts on a worker that cannot unpickle its inputs."""
        from twindex.cluster.tasks import other_release

        with suppress(OSError):
            name = "twindex.version:VERSION"
            answers = await client.run(pkgutil.resolve_name, name, workers=workers, on_error="return")
            for worker, answer in answers.items():
                if isinstance(answer, ImportError):
                    self._failure = cannot_import(f"the worker {worker}", answer)
                elif isinstance(answer, str) and answer != VERSION:
                    self._failure = other_release(f"the worker {worker}", answer, VERSION)


def in_loop(client: "Client", function: Callable[[], Awaitable[Any]]) -> Future[Any]:
    """Call one of the client's methods in its event loop, so that no silent peer can block the caller."""

    async def call() -> Any:
        return await function()

    if client.status != "running":
        raise lost_scheduler()
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)


def lost_scheduler() -> ClusterError:
    return ClusterError(
        "lost the Dask scheduler, or it dropped this run's tasks. "
        "Check that it is running, and run again: finished work is kept"
    )


def cannot_import(who: str, error: ImportError) -> ClusterError:
    return ClusterError(
        f"{who} cannot import twindex ({error}). Install twindex {VERSION} on every worker, and run again"
    )
