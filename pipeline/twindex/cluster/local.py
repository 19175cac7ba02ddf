"""A cluster on this machine, on loopback only and behind TLS: a Dask port runs any code sent to it."""

import atexit
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twindex.cluster.base import Cluster, connect
from twindex.cluster.credentials import security_from
from twindex.errors import ClusterError
from twindex.processes import start_python

_WORKER_BYTES = 2 << 30
_START_ATTEMPTS = 2
_END_SECONDS = 5


def default_workers() -> int:
    """One for each core, as far as memory allows."""
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(int(CPU_COUNT), int(MEMORY_LIMIT) // _WORKER_BYTES))


class _LocalCluster(Cluster):
    def advice(self) -> str:
        return "Check that this machine has memory to spare"


@contextmanager
def local_cluster(
    workers: int | None, dashboard: bool = False, profile: bool = False, gpus: bool = False
) -> Iterator[Cluster]:
    """A cluster of single-threaded workers. All of its processes have ended when the block is left.

    With `gpus`, it has one more worker for each GPU.
    """
    options = json.dumps({"workers": workers, "dashboard": dashboard, "profile": profile, "gpus": gpus})
    for _ in range(_START_ATTEMPTS):
        with (
            tempfile.TemporaryDirectory(prefix="twindex-", ignore_cleanup_errors=True) as folder,
            _host_process(folder, options) as host,
        ):
            from distributed.versions import get_versions

            get_versions()  # a client's slow imports, while the host is busy with its own
            assert host.stdout
            if answer := host.stdout.readline().decode():
                address, dashboard_port = answer.split()
                with connect(address, security=security_from(Path(folder))) as client:
                    yield _LocalCluster(client, int(dashboard_port))
                return
        if not threading.main_thread().is_alive():  # the driver ended the host itself, as it is exiting
            break
    raise ClusterError(
        "worker processes keep ending as they start. "
        "Their own messages are above; if there are none, they may be out of memory"
    )


@contextmanager
def _host_process(folder: str, options: str) -> Iterator["subprocess.Popen[bytes]"]:
    import psutil

    def is_alive(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return bool(process.status() != psutil.STATUS_ZOMBIE)
        return False

    def end() -> None:
        members = []
        with suppress(psutil.Error):
            members = psutil.Process(host.pid).children(recursive=True)
        # SIGTERM first, which leaves multiprocessing's tracker alive to remove the nannies' semaphores.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(host.pid, number)
            deadline = time.monotonic() + _END_SECONDS
            while any(map(is_alive, members)) and time.monotonic() < deadline:
                time.sleep(0.005)
        # Not left to the thread that started the host, which an exiting driver does not wait for.
        shutil.rmtree(folder, ignore_errors=True)

    # In a session of its own, as Ctrl-C is the driver's to handle.
    with start_python(
        "twindex.cluster.local_host", folder, options, stdout=subprocess.PIPE, start_new_session=True
    ) as host:
        atexit.register(end)  # a driver that is stopped does not wait for a slow start
        try:
            yield host
        finally:
            end()
            atexit.unregister(end)
