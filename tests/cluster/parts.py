"""Real parts of clusters for tests, all on loopback, and tasks that misbehave on them."""

import http.client
import operator
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from distributed import get_worker
from threadpoolctl import threadpool_info

import twindex
from tests.support import COMMAND
from twindex.errors import ClusterError
from twindex.progress import Progress

ROOT = Path(__file__).parents[2]
PYTHONPATH = f"{ROOT}{os.pathsep}{ROOT / 'pipeline'}"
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


class Listener(Progress):
    def __init__(self):
        self.heard = []

    def say(self, message):
        self.heard.append(message)


def dashboard_page(messages):
    """The page at the one address that a run has announced."""
    ((port, path),) = re.findall(r"http://127\.0\.0\.1:(\d+)(/\w+)", "\n".join(messages))
    with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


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


def without_twindex(folder):
    """A folder for PYTHONPATH that makes importing twindex fail."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['twindex'] = None\n")
    return str(folder)


class DaskCluster:
    """`dask scheduler` and `dask worker` processes, each with a working directory of its own."""

    def __init__(self, stack, folder, **environment):
        self._stack, self._folder, self._count = stack, folder, 0
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start(["scheduler", f"--port={port}"], environment)
        until(lambda: accepts(port))

    def add_worker(self, *more, nanny=False, **environment):
        options = ["--nthreads=1", "--memory-limit=0", "--nanny" if nanny else "--no-nanny"]
        return self._start(["worker", self.address, *options, *more], environment)

    def _start(self, arguments, environment):
        self._count += 1
        home = self._folder / f"process-{self._count}"
        home.mkdir(parents=True)
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return self._stack.enter_context(
            running(
                [sys.executable, "-m", "dask", *arguments, *local],
                cwd=home,
                env={**os.environ, "TMPDIR": str(home), "PYTHONPATH": PYTHONPATH, **environment},
                stderr=self._stack.enter_context((home / "log").open("w")),
            )
        )


def _is_first(mark):
    try:
        Path(mark).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def add(executor):
    return executor.result(executor.submit("add", operator.add, 1, 2))


def die_before_the_fetch(mark, value):
    """The first worker to finish this ends when it is asked for the result."""
    if _is_first(mark):
        get_worker().handlers["get_data"] = lambda *_, **__: os._exit(1)
    return value


def die_once(mark, value):
    if _is_first(mark):
        os._exit(1)
    return value


def die_slowly():
    """Like a task that runs out of memory, this lives long enough to say that it has started."""
    time.sleep(0.1)
    os._exit(1)


def wait_for(path, *_inputs):
    until(Path(path).exists)


def meet(folder, count, *_inputs):
    """Returns once `count` different workers have reached this task."""
    Path(folder, str(os.getpid())).touch()
    until(lambda: len(list(Path(folder).iterdir())) >= count)


def hang(mark):
    Path(mark).touch()
    time.sleep(10 * _PATIENCE)


def fail(error):
    raise error


def count_uses(shared):
    shared.append(threading.Lock())  # which cannot be pickled
    return os.getpid(), len(shared)


def blas_threads():
    return {library["num_threads"] for library in threadpool_info()}


def refuse_if_told():
    if "REFUSE" in os.environ:
        raise ClusterError("told to refuse")
