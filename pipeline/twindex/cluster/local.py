"""A cluster on this machine, on loopback only and behind TLS: a Dask port runs any code sent to it."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from twindex.cluster.base import Cluster
from twindex.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
    ),
    "1",
)
CONFIG: dict[str, Any] = {
    # The run itself decides what to do with the tasks of a dead worker.
    "distributed.scheduler.allowed-failures": 0,
    # HTTP pages ask for no credentials.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
_WORKER_BYTES = 2 << 30
_MOST_FAILED_STARTS = 3


def default_workers() -> int:
    """One for each core, as far as memory allows."""
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(int(CPU_COUNT), int(MEMORY_LIMIT) // _WORKER_BYTES))


def start_python(module: str, **pipes: Any) -> "subprocess.Popen[bytes]":
    """Run a module of twindex in a new process that finds the same packages as this one."""
    path = os.pathsep.join(filter(None, sys.path))
    environment = {**os.environ, **ONE_THREAD, "PYTHONPATH": path}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, env=environment, **pipes
    )


class _Processes:
    def __init__(self, count: int) -> None:
        self._running = [self._start() for _ in range(count)]
        self._invitation = b""

    def invite(self, invitation: dict[str, Any]) -> None:
        self._invitation = json.dumps(invitation).encode() + b"\n"
        for process in self._running:
            self._tell(process)

    def replace_dead(self) -> list[int]:
        """The exit codes of those that were replaced."""
        codes = []
        for place, process in enumerate(self._running):
            if process.poll() is not None:
                codes.append(process.returncode)
                _end(process)
                self._running[place] = self._start()
                self._tell(self._running[place])
        return codes

    def close(self) -> None:
        for process in self._running:
            _end(process)

    def _start(self) -> "subprocess.Popen[bytes]":
        return start_python("twindex.cluster.worker", stdout=subprocess.DEVNULL)

    def _tell(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(self._invitation)
            process.stdin.flush()


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()


class _LocalCluster(Cluster):
    def __init__(self, client: "Client", processes: _Processes) -> None:
        super().__init__(client)
        self._processes = processes

    def tend(self) -> None:
        self._processes.replace_dead()


@contextmanager
def local_cluster(workers: int | None) -> Iterator[Cluster]:
    count = workers or default_workers()
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="twindex-", ignore_cleanup_errors=True)
        )
        # Started first, so that they import Dask while the driver does.
        processes = _Processes(count)
        stack.callback(processes.close)
        import dask
        from distributed import Client, LocalCluster, Security

        stack.enter_context(dask.config.set(CONFIG))
        security = Security.temporary()
        scheduler = stack.enter_context(
            LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                scheduler_port=0,
                security=security,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
        names = ("tls_ca_file", "tls_worker_key", "tls_worker_cert")
        processes.invite(
            {
                "scheduler": scheduler.scheduler_address,
                "credentials": {name: getattr(security, name) for name in names},
                "folder": folder,
                "config": CONFIG,
            }
        )
        client = Client(scheduler, set_as_default=False)
        stack.callback(client.close)
        stack.callback(processes.close)  # before the scheduler closes, or it would wait for them
        _wait_for(client, processes, count)
        yield _LocalCluster(client, processes)


def _wait_for(client: "Client", processes: _Processes, count: int) -> None:
    failures: list[int] = []
    while len(client.nthreads()) < count:
        failures += processes.replace_dead()
        if len(failures) > _MOST_FAILED_STARTS * count:
            raise ClusterError(f"worker processes keep ending as they start, with exit code {failures[-1]}")
        time.sleep(0.02)
