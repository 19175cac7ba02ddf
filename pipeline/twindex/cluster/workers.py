"""`map`, `call` and `team` over the executor, for the stages that do not yet build a task graph."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from twindex.cluster.executor import Executor
from twindex.cluster.executor import StageReport as StageReport
from twindex.numerics.team import Job, Map, Result, Team

_WINDOW = 64


class Workers(Executor):
    def map(
        self,
        name: str,
        function: Callable[[Any, Job], Result],
        shared: Any,
        jobs: Iterable[Job],
        rescue: Callable[[Job], Job] | None = None,
    ) -> Iterator[Result]:
        """`function(shared, job)` for each job, in order. A job that is run again passes through `rescue`."""
        value = self.share(name, shared)
        futures = (self.submit(name, _run, function, value, job, rescue) for job in jobs)
        window = deque(islice(futures, _WINDOW))
        while window:
            yield self.result(window.popleft())
            window.extend(islice(futures, 1))

    def call(self, name: str, function: Callable[[Any, Job], Result], shared: Any, job: Job) -> Result:
        result: Result = self.result(self.submit(name, function, shared, job))
        return result

    def team(self, name: str) -> Team:
        @contextmanager
        def team(shared: Any) -> Iterator[Map]:
            value = self.share(name, shared)

            def spread(function: Callable[[Any, Job], Result], jobs: Sequence[Job], /) -> list[Result]:
                return self.gather([self.submit(name, function, value, job) for job in jobs])

            yield spread

        return team


def _run(function: Callable[[Any, Any], Any], shared: Any, job: Any, rescue: Any) -> Any:
    if not rescue:
        return function(shared, job)
    from pathlib import Path

    from distributed import get_worker

    worker = get_worker()
    marker = Path(worker.local_directory).parent / f"{worker.get_current_task()}.started"
    again = marker.exists()
    marker.touch()
    try:
        return function(shared, rescue(job) if again else job)
    finally:
        marker.unlink(missing_ok=True)
