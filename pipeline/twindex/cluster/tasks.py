"""The worker's side of a task."""

import pickle
from functools import cached_property
from typing import Any

from distributed import WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits


class Shared(WorkerPlugin):
    """What all of a stage's tasks need. Dask sends it once to each worker, even one that joins late."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self._pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    @cached_property
    def value(self) -> Any:
        # Sums come out differently on several BLAS threads, and the cores have workers of their own.
        threadpool_limits(1)
        return pickle.loads(self._pickled)


def run_task(shared: str, pickled: bytes) -> tuple[str, Any]:
    """The worker's address and the job's result. The job comes pickled, or Dask would walk through it."""
    worker = get_worker()
    holder: Any = worker.plugins[shared]
    function, job = pickle.loads(pickled)
    return worker.address, function(holder.value, job)
