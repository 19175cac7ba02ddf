"""Real parts of clusters for tests, all on loopback, and tasks that misbehave on them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from distributed import get_worker

import twindex
from tests.support import COMMAND
from twindex.progress import Progress

ROOT = Path(__file__).parents[2]
# Every stage of the twin hasher runs, with few steps.
BRIEF = {"bits": 32, "twin": {"pso_steps": 2, "generations": 2, "training_steps": 10}}
_PATIENCE = 120


def until(condition):
    """Wait for something that must happen. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + _PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening(processes):
    sockets = (each for process in processes for each in process.net_connections("tcp"))
    return {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}


@contextmanager
def running(command, **options):
    """A process in a group of its own, all of which is killed at the end."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def driver(*arguments, **options):
    return running(
        [*COMMAND, *arguments], stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    )


def one_error(stderr):
    """The single line that tells of a failure."""
    assert "Traceback" not in stderr and "Skipped" not in stderr, stderr
    (line,) = [line for line in stderr.splitlines() if line.startswith("Error: ")]
    return line


def assert_same_codes(index, other):
    first, second = twindex.open(index), twindex.open(other)
    assert list(first.keys()) == list(second.keys())
    np.testing.assert_array_equal(first.codes(), second.codes())


class Midway(Progress):
    """Calls a function once, when the first of the extraction's tasks has come back."""

    def __init__(self, action):
        self.action = action

    @contextmanager
    def stage(self, name, total):
        def advance(amount):
            if name == "extract" and self.action:
                assert amount < total
                action, self.action = self.action, None
                action()

        yield advance


class DaskCluster:
    """`dask scheduler` and `dask worker` processes, each with a working directory of its own."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self._count = stack, folder, 0
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start(["scheduler", f"--port={port}"], {})
        until(lambda: accepts(port))

    def add_worker(self, *, nanny=False, **environment):
        options = ["--nthreads=1", "--memory-limit=0", "--nanny" if nanny else "--no-nanny"]
        return self._start(["worker", self.address, *options], environment)

    def _start(self, arguments, environment):
        self._count += 1
        home = self._folder / f"process-{self._count}"
        home.mkdir(parents=True)
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return self._stack.enter_context(
            running(
                [sys.executable, "-m", "dask", *arguments, *local],
                cwd=home,
                env={**os.environ, "TMPDIR": str(home), "PYTHONPATH": str(ROOT), **environment},
                stderr=self._stack.enter_context((home / "log").open("w")),
            )
        )


def _is_first(mark):
    try:
        Path(mark).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die_if_told(_shared, job):
    if job == "die":
        os._exit(1)
    return job


def die_before_the_fetch(mark, job):
    """The first worker to finish this ends when it is asked for the result."""
    if _is_first(mark):
        get_worker().handlers["get_data"] = lambda *_, **__: os._exit(1)
    return job


def die_once_and_look_up(shared, job):
    mark, values = shared
    if job == 5 and _is_first(mark):
        os._exit(1)
    return int(values[job])


def hang(mark, _job):
    Path(mark).touch()
    time.sleep(10 * _PATIENCE)


def fail(_shared, error):
    raise error


def import_missing(_shared, _job):
    import no_such_package  # noqa: F401


def count_uses(shared, _job):
    shared.append(None)
    return os.getpid(), len(shared)
