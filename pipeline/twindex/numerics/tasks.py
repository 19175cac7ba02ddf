"""How training hands out work, so that it can run on a Dask cluster without importing one."""

from collections.abc import Callable
from typing import Any, Protocol

Pending = Any
"""A value that may not have been computed yet. On a cluster it is a Dask future."""


class Tasks(Protocol):
    """Builds a task graph one call at a time."""

    def submit(self, name: str, function: Callable[..., Any], /, *arguments: Any) -> Pending:
        """Schedule `function(*arguments)`, and return at once.

        An argument that is a `Pending`, or a list of them, is a dependency: the function gets its value.
        `name` is the stage, optionally followed by a dash and a detail, as in `fitness-ga-round3`.
        `function` is defined at module level, changes no argument, and may run twice.
        """

    def result(self, pending: Pending) -> Any:
        """Wait for a value and fetch it."""


class InProcess:
    """Runs each task at once, in the calling thread."""

    def submit(self, name: str, function: Callable[..., Any], /, *arguments: Any) -> Pending:
        return function(*arguments)

    def result(self, pending: Pending) -> Any:
        return pending
