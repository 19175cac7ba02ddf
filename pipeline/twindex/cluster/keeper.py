"""A thread that starts a cluster, watches it and ends it.

Signals reach only the main thread, so they cannot leave a cluster half started or half released.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from twindex.cluster.base import Cluster
from twindex.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

Start = Callable[[], AbstractContextManager[Cluster]]
T = TypeVar("T")

POLL_SECONDS = 0.25
_START_GRACE_SECONDS = 3
_LEAST_PATIENCE = 30  # seconds: a scheduler that is only busy can be silent for a while


class Keeper:
    def __init__(self, start: Start, patience: float) -> None:
        """`patience` is how many seconds the scheduler may stay silent."""
        self.cluster: Cluster | None = None  # set once `threads` is known
        self.threads = 0  # of all connected workers
        self.started = threading.Event()  # or failed to
        self._start, self._patience = start, patience
        self._failure: Exception | None = None
        self._end: Future[BaseException | None] = Future()
        self._ended = threading.Event()
        threading.Thread(target=self._keep, name="twindex-cluster", daemon=True).start()

    def check(self) -> None:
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

    def _keep(self) -> None:
        try:
            with self._start() as cluster:
                self._watch(cluster)
                if isinstance(error := self._end.result(), Exception):
                    raise _RunFailedError from error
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
        try:
            while (threads := self._count(cluster.client)) is not None:
                self.threads, self.cluster = sum(threads.values()), cluster
                self.started.set()
                if self._end.done():
                    return
                cluster.tend(len(threads))
                if wait([self._end], POLL_SECONDS).done:
                    return
        except Exception as error:
            self._failure = error
            self.started.set()

    def _count(self, client: "Client") -> dict[str, int] | None:
        """The threads of each worker, or None if the run ends first."""

        async def ask() -> Any:
            return await client.nthreads()

        answer: Future[Any] = in_loop(client, ask)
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
            return None if self._end.done() else dict(answer.result())
        except (OSError, RuntimeError, AttributeError, CancelledError):  # a closing client raises them all
            raise lost_scheduler() from None


class _RunFailedError(Exception):
    """Passes through the cluster's context, so that it keeps its logs."""


def in_loop(client: "Client", function: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
    """Run a coroutine in the client's event loop, so that no silent peer can block the caller."""
    if client.status != "running":
        raise lost_scheduler()
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(function(), loop.asyncio_loop)


def lost_scheduler() -> ClusterError:
    return ClusterError(
        "lost the Dask scheduler, or it dropped this run's tasks. "
        "Check that it is running, and run again: finished work is kept"
    )
