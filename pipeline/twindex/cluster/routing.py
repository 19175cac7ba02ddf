"""Tasks on CPU workers that hand part of their work to GPU workers, and wait for it.

Such a task must stay off the GPU workers, whose only thread it would hold. Dask can require a resource but
cannot forbid one, so the task is restricted to a list of addresses, which the driver keeps up to date.
"""

import math
import operator
import secrets
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from typing import Any

from twindex.cluster.devices import GPU
from twindex.cluster.executor import Executor, Future
from twindex.errors import ClusterError

_LOOK_SECONDS = 0.5
_MOST_SENDS = 4
_NO_WORKER = "tcp://127.0.0.1:0"  # tasks are restricted to this address until a CPU worker joins


class Routing(AbstractContextManager["Routing"]):
    """The driver's side. Submit the tasks, and wait for them, inside a `with` block.

    Unless the tasks `can_use_gpus` and the cluster has some, they are ordinary tasks.
    """

    def __init__(self, executor: Executor, can_use_gpus: bool) -> None:
        self._executor, self._keys, self._next_look = executor, list[str](), 0.0
        self._cpus, self._gpus = self._restrict() if can_use_gpus else ([], [])
        expected = can_use_gpus and executor.cluster.expects_gpus  # Slurm's may still be on their way
        self.uses_gpus = bool(self._gpus or expected)
        self._restricts = bool((self._gpus and self._cpus) or expected)  # not among GPU workers alone
        executor.missing_worker = self._missing_worker if self.uses_gpus else None

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        self._executor.missing_worker = None
        if self._keys and not error:
            self._restrict(lift=True)  # a task may run again long after, if its result is lost with a worker

    def submit(self, name: str, function: Callable[..., Any], /, *arguments: Any, weight: int = 0) -> Future:
        """`Executor.submit`, for a CPU worker."""
        workers = (self._cpus or [_NO_WORKER]) if self._restricts else None
        future = self._executor.submit(name, function, *arguments, weight=weight, workers=workers)
        self._keys += [future.key] if workers else []
        return future

    def _missing_worker(self) -> str | None:
        """Follow the workers as they come and go, and name a kind of which there is none."""
        if time.monotonic() >= self._next_look:
            self._next_look = math.inf  # waiting for the scheduler's answer leads here again
            self._cpus, self._gpus = self._restrict()
            self._next_look = time.monotonic() + _LOOK_SECONDS
        if not self._gpus:
            return f"worker with the resource {GPU}"
        return f"worker without the resource {GPU}" if self._restricts and not self._cpus else None

    def _restrict(self, lift: bool = False) -> tuple[list[str], list[str]]:
        """Restrict the tasks to the present CPU workers, if any. Returns their addresses, and the others'."""
        keys, resource = self._keys, GPU

        def restrict(dask_scheduler: Any) -> Any:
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


class GpuCall:
    """In a task: `function(argument)` as a task for a GPU worker.

    Both stay on this worker until that one fetches them, so neither passes through the scheduler.
    """

    def __init__(self, name: str, function: Callable[[Any], Any], argument: Any) -> None:
        self._name, self._call, self._sends = name, [function, argument], 0
        self._send()

    def result(self) -> Any:
        """Gives up once the run has ended, so that a cluster which others use gets this thread back."""
        from distributed import get_worker, wait

        worker = get_worker()
        task = worker.state.tasks[worker.get_current_task()]
        while task.state != "cancelled":
            try:
                with suppress(TimeoutError):
                    wait([self._future], timeout=_LOOK_SECONDS)
                if self._future.done():
                    return self._future.result()
            except CancelledError:  # Dask's memory manager kept only the GPU worker's copy, and that has died
                self._send()
        self._future.cancel()
        raise ClusterError("the run ended while a task was waiting for a GPU")

    def _send(self) -> None:
        from distributed import get_client

        self._sends += 1
        if self._sends > _MOST_SENDS:
            raise ClusterError("GPU workers keep dying. See their logs, and run again: finished work is kept")
        client, key = get_client(), f"{self._name}-0{secrets.token_hex(12)}"
        call = client.scatter(self._call, hash=False)
        self._future = client.submit(operator.call, *call, key=key, resources={GPU: 1}, priority=1)
