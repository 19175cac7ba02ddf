"""A task on its way to a worker, and the checks and messages around it there.

The function and its constant arguments travel as bytes, so that the scheduler needs no twindex. Nothing is
registered with the scheduler: a driver that is killed leaves no plugin on a cluster that others use.
"""

import io
import operator
import os
import pickle
import pkgutil
import socket
import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef
from distributed import Future, get_worker
from threadpoolctl import threadpool_limits

from twindex.errors import ClusterError, TwindexError
from twindex.processes import ONE_BLAS_THREAD
from twindex.version import VERSION


class Shared:
    """The result of `Executor.share`. Tasks and `gather` see only its `value`.

    It moves between workers as it was first pickled. The value itself may since have cached open files or a
    model, and Dask waits for ever on an input that it cannot pickle.
    """

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self._pickled)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Shared, (self._pickled,)


def value_of(result: Any) -> Any:
    return result.value if isinstance(result, Shared) else result


def pack_call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[bytes, list[Any]]:
    """The pickled call, and the futures that were among its arguments, which it refers to by position."""
    futures: dict[Any, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return futures.setdefault(value, len(futures)) if isinstance(value, Future) else None

    Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump((function, arguments))
    found = list(futures)
    futures.clear()  # the class lasts until a garbage collection, and would keep their results alive
    return file.getvalue(), found


def make_task(key: str, call: bytes, inputs: list[Any], context: tuple[Any, ...], anywhere: bool) -> Any:
    """The Dask task that calls `run_task`. `context` is the arguments of `_run` from `topic` to `checks`.

    Dask puts a task where its inputs are: rounds of four tasks on one value reached three of four workers or
    fewer. A task that brings data of its own waits on the scheduler for any free worker instead. So to run
    `anywhere`, a task is fused with a data node that holds its call.
    """
    data = DataNode("call", call)
    run = Task(None, pkgutil.resolve_name, "twindex.cluster.tasks:run_task")
    references = [TaskRef(future.key) for future in inputs]
    task = Task(key, operator.call, run, VERSION, *context, data.ref() if anywhere else call, *references)
    return Task.fuse(data, task) if anywhere else task


def run_task(version: str, *arguments: Any) -> Any:
    """Every release must keep this name and its first argument, so that any two can tell that they differ."""
    worker = get_worker()
    who = f"the worker {worker.address} on {socket.gethostname()}"
    if version != VERSION:
        raise other_release(who, VERSION, version)
    try:
        return _run(worker, who, *arguments)
    except ImportError as error:
        raise ClusterError(f"{who} lacks a package ({error}). Install it there, and run again") from None
    except OSError as error:  # the source and the index have errors of their own
        raise ClusterError(f"{who} failed: {error}. Check its disks, and run again") from None


def other_release(who: str, theirs: str, ours: str) -> ClusterError:
    return ClusterError(
        f"{who} runs twindex {theirs}, but this is twindex {ours}. "
        "Install the same release everywhere, and restart the workers"
    )


class _Unpickler(pickle.Unpickler):
    inputs: tuple[Any, ...]

    def persistent_load(self, position: int) -> Any:
        return value_of(self.inputs[position])


def _run(
    worker: Any, who: str, topic: str, run: str, checks: tuple[bytes, ...], call: bytes, *inputs: Any
) -> Any:
    _prepare(who, run, checks)
    key, start = worker.get_current_task(), time.monotonic()
    worker.log_event(topic, {"run": run, "key": key, "worker": worker.address, "seconds": None})
    unpickler = _Unpickler(io.BytesIO(call))
    unpickler.inputs = inputs
    function, arguments = unpickler.load()
    result = function(*arguments)
    seconds = time.monotonic() - start
    worker.log_event(topic, {"run": run, "key": key, "worker": worker.address, "seconds": seconds})
    return result


@lru_cache(maxsize=16)
def _prepare(who: str, run: str, checks: tuple[bytes, ...]) -> None:
    """Once for each run on each worker, and again when the run adds a check."""
    # Sums come out differently on several BLAS threads. The variables reach a BLAS that loads later.
    threadpool_limits(1)
    os.environ.update(ONE_BLAS_THREAD)
    try:
        for check in checks:
            pickle.loads(check)()
    except TwindexError as error:
        raise ClusterError(f"{error} ({who})") from None
