"""How a build tells its caller what it is doing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Sends messages to the `twindex` logger, and shows no counts. The CLI has its own kinds."""

    def say(self, message: str) -> None:
        logging.getLogger("twindex").info(message)

    def warn(self, message: str) -> None:
        """Say something that the caller should see even if logging has not been set up."""
        logging.getLogger("twindex").warning(message)

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each amount of work done, which adds up to `total`."""
        yield lambda amount: None

    def extend(self, name: str, amount: int) -> None:
        """Add to the total of a stage that is under way. Several stages can be, at once."""
