"""A cluster on this machine, on loopback only and behind TLS: a Dask port runs any code sent to it."""

import atexit
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from twindex.cluster.base import Cluster
from twindex.cluster.credentials import new_credentials, write_credentials
from twindex.cluster.processes import start_python as start_python
from twindex.cluster.scheduler import own_scheduler
from twindex.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

_WORKER_BYTES = 2 << 30
_MOST_FAILED_STARTS = 2
_END_SECONDS = 5


def default_workers() -> int:
    """One for each core, as far as memory allows."""
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(int(CPU_COUNT), int(MEMORY_LIMIT) // _WORKER_BYTES))


class _Parent:
    """The process that forks the workers, and forks again when one dies."""

    def __init__(self, folder: Path, modules: Sequence[str]) -> None:
        self._arguments = str(folder), *modules
        self._invitation = b""
        self._failures = 0
        self._process = self._start()

    def invite(self, scheduler: str, count: int) -> None:
        self._invitation = f"{scheduler} {count}\n".encode()
        self._tell()

    def tend(self, workers: int) -> None:
        if (code := self._process.poll()) is None:
            if workers:
                self._failures = 0
            return
        self._failures += 1
        if self._failures >= _MOST_FAILED_STARTS:
            raise ClusterError(
                f"worker processes keep ending as they start, with exit code {code}. "
                "Their own messages are above; if there are none, they may be out of memory"
            )
        self.kill()
        self._process = self._start()
        self._tell()

    def close(self) -> None:
        """Ask the parent to end its workers, so that all are gone when this returns."""
        self._hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_END_SECONDS)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._hang_up()

    def _start(self) -> "subprocess.Popen[bytes]":
        # In a session of its own, as Ctrl-C is the driver's to handle.
        return start_python(
            "twindex.cluster.local_crew", *self._arguments, stdout=subprocess.DEVNULL, start_new_session=True
        )

    def _tell(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), self._invitation)

    def _hang_up(self) -> None:
        # A line as well: a process that the driver has forked would hold the pipe open.
        assert self._process.stdin
        if not self._process.stdin.closed:
            self._tell()
            self._process.stdin.close()


class _LocalCluster(Cluster):
    def __init__(self, client: "Client", parent: _Parent) -> None:
        super().__init__(client)
        self._parent = parent

    def tend(self, workers: int) -> None:
        self._parent.tend(workers)

    def advice(self) -> str:
        return "Check that this machine has memory to spare"


@contextmanager
def local_cluster(workers: int | None, modules: Sequence[str] = ()) -> Iterator[Cluster]:
    """The workers will have imported `modules`."""
    with ExitStack() as stack:
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="twindex-", ignore_cleanup_errors=True))
        )
        # Started first, so that it imports Dask while the driver does.
        parent = _Parent(folder, modules)
        stack.callback(parent.kill)
        atexit.register(parent.kill)  # a driver that is stopped does not wait for a slow start
        stack.callback(atexit.unregister, parent.kill)

        write_credentials(folder, new_credentials())
        client, address = stack.enter_context(own_scheduler("127.0.0.1", folder))
        count = workers or default_workers()
        parent.invite(address, count)
        stack.callback(parent.close)  # before the scheduler closes, or it would wait for the workers
        while len(client.nthreads()) < count:
            parent.tend(0)
            time.sleep(0.01)
        yield _LocalCluster(client, parent)
