"""Tasks on CPU workers that hand part of their work to GPU workers, and wait for it.

Such a task must stay off the GPU workers, whose only thread it would hold. Dask can require a resource but
cannot forbid one, so the task is restricted to a list of addresses, which the driver keeps up to date.
"""

import math
import operator
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from twindex.cluster.devices import GPU
from twindex.cluster.executor import Executor, Future
from twindex.errors import ClusterError

_LOOK_SECONDS = 0.5
_QUIET_SECONDS = 5  # without a kind of worker, before the user is told


class Routing:
    """The driver's side. Submit the tasks and wait for them inside `supervised`."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._keys = executor, list[str]()
        self._next_look, self._complete_at, self._told = 0.0, time.monotonic(), False
        self._cpus, self._gpus = self._restrict()
        # Slurm's workers may still be on their way.
        self.has_gpus = bool(self._gpus or executor.cluster.expects_gpus)
        self._has_cpus = bool(self._cpus or executor.cluster.expects_gpus)

    def submit(self, name: str, function: Callable[..., Any], /, *arguments: Any, weight: int = 0) -> Future:
        """`Executor.submit`, for a CPU worker. In a cluster of GPU workers alone, it is for any of them."""
        workers = {"workers": self._cpus} if self._has_cpus else {}
        future = self._executor.submit(name, function, *arguments, weight=weight, scheduling=workers)
        self._keys += [future.key] if self._has_cpus else []
        return future

    @contextmanager
    def supervised(self) -> Iterator[None]:
        """Follow the workers as they come and go, and give up if one kind stays away for too long."""
        while self._has_cpus and not self._cpus:
            time.sleep(_LOOK_SECONDS)
            self._look()
        self._executor.while_waiting = self._look
        try:
            yield
        finally:
            self._executor.while_waiting = None
        self._restrict(lift=True)  # a task may run again long after, if its result is lost with a worker

    def _look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = math.inf  # waiting for the scheduler's answer leads here again
        cpus, self._gpus = self._restrict()
        self._cpus, now = cpus or self._cpus, time.monotonic()
        self._next_look = now + _LOOK_SECONDS
        if self._gpus and (cpus or not self._has_cpus):
            self._complete_at, self._told = now, False
            return
        lacking = f"worker {'without' if self._gpus else 'with'} the resource {GPU}"
        patience = self._executor.patience
        if now - self._complete_at > patience:
            raise ClusterError(
                f"the cluster has had no {lacking} for {patience:g} seconds. "
                f"{self._executor.cluster.advice()}; --wait, or `wait` in a job file's [cluster], allows "
                "more time. Finished work is kept"
            )
        if now - self._complete_at > _QUIET_SECONDS and not self._told:
            self._told = True
            self._executor.progress.say(f"Waiting up to {patience:g} seconds for a {lacking}.")

    def _restrict(self, lift: bool = False) -> tuple[list[str], list[str]]:
        """Restrict the tasks to the present CPU workers, if any. Returns their addresses, and the others'."""
        keys, resource = self._keys, GPU

        def restrict(dask_scheduler: Any) -> Any:  # nested, so that it is sent as code and not by name
            workers, tasks = dask_scheduler.workers, dask_scheduler.tasks
            gpus = {address for address, worker in workers.items() if worker.resources.get(resource, 0) >= 1}
            cpus = set(workers) - gpus
            wanted = set() if lift else cpus
            stale = [
                key for key in keys if key in tasks and (tasks[key].worker_restrictions or set()) != wanted
            ]
            if stale and (cpus or lift):
                dask_scheduler.set_restrictions(dict.fromkeys(stale, wanted))
                # Dask itself looks at a task that had no worker only at the moment when one joins.
                stranded = [key for key in stale if tasks[key].state == "no-worker"]
                dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "twindex-routing")
            return sorted(cpus), sorted(gpus)

        cpus, gpus = self._executor.on_scheduler(restrict)
        return list(cpus), list(gpus)


def on_gpu_worker() -> bool:
    """In a task: whether its own worker has the resource."""
    from distributed import get_worker

    return get_worker().state.total_resources.get(GPU, 0) >= 1


def send_to_gpu(name: str, function: Callable[[Any], Any], argument: Any) -> Future:
    """In a task: make `function(argument)` a task for a GPU worker. `result_from_gpu` waits for it.

    Both stay on this worker until that one fetches them, so neither passes through the scheduler, and
    Dask can run the task again if its worker dies.
    """
    from distributed import get_client

    client = get_client()
    call = client.scatter([function, argument], hash=False)
    key = f"{name}-0{secrets.token_hex(12)}"
    return client.submit(operator.call, *call, key=key, resources={GPU: 1}, priority=1)


def result_from_gpu(future: Future) -> Any:
    """Gives up once the run has ended, so that a cluster which others use gets this thread back."""
    from distributed import get_worker, wait

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    while task.state != "cancelled":
        try:
            wait([future], timeout=_LOOK_SECONDS)
        except TimeoutError:
            continue
        return future.result()
    future.cancel()
    raise ClusterError("the run ended while a task was waiting for a GPU")
