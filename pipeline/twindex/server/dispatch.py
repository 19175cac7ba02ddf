"""Where a request's work runs: on the event loop if it should be quick, and otherwise on a thread.

Handing a search to a thread and back takes as long as the search. So a plain query is first tried on the
loop, where the index may not touch its store: a query that needs a read starts again on a thread.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, thread_time
from typing import TypeVar

from twindex.search.index import Index
from twindex.server import limits
from twindex.server.following import Follower, NotInMemory

T = TypeVar("T")

_SLOW_SECONDS = 0.002
_SLOW_SHARE = 0.01  # of the loop's time, at most, goes to searches that turn out to be slow


class Dispatcher:
    """Runs functions of the current version, `most` at a time. Use it from the event loop only."""

    def __init__(self, follower: Follower, most: int, things: str, threads: int) -> None:
        self._follower, self._quota = follower, limits.Quota(most, things)
        self._threads = ThreadPoolExecutor(threads, things)
        self._loop_is_off_until = 0.0

    async def run(self, work: Callable[[Index], T], is_quick: Callable[[Index], bool] | None = None) -> T:
        """The result of `work`, which may be called more than once. `is_quick` marks one plain query."""
        if is_quick and self._no_page_is_being_read() and monotonic() >= self._loop_is_off_until:
            start = thread_time()
            try:
                if is_quick(index := self._follower.index):
                    return work(index)
            except NotInMemory:
                pass
            finally:
                if (spent := thread_time() - start) > _SLOW_SECONDS:
                    self._loop_is_off_until = monotonic() + spent / _SLOW_SHARE
        with self._quota:
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._follower.apply, work)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _no_page_is_being_read(self) -> bool:
        """A search waits for a page of the cache that another thread is reading, and the loop must not."""
        loader = self._follower.loader
        return loader.has_filled_cache or not (self._quota.used or loader.is_alive())
