"""The `map` function that training is given, so that it can run on a cluster without importing one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class Map(Protocol):
    """Calls `function(shared, job)` for every job, and returns the results in the order of the jobs.

    `function` is defined at module level, changes neither argument, and may run twice.
    """

    def __call__(self, function: Callable[[Any, Job], Result], jobs: Sequence[Job], /) -> list[Result]: ...


Team = Callable[[Any], AbstractContextManager[Map]]
"""`with team(shared) as spread:` hands `shared` to each worker once, for any number of `spread` calls."""


@contextmanager
def alone(shared: Any) -> Iterator[Map]:
    """The team that does every job in this process."""

    def spread(function: Callable[[Any, Job], Result], jobs: Sequence[Job], /) -> list[Result]:
        return [function(shared, job) for job in jobs]

    yield spread
