"""Repeats a failed request for two minutes, in a way that a signal can interrupt.

obstore's own retries are turned off. They pass over conditional puts and listings that are cut short, and
Python cannot handle a signal until they end.
"""

import random
import sys
import threading
from asyncio import CancelledError
from collections.abc import Callable
from concurrent.futures import Future, wait
from errno import ECANCELED
from math import inf
from time import monotonic, sleep
from typing import TypeVar

from obstore.exceptions import BaseError

from twindex.s3.failures import describe, is_credential_lookup, is_transient

T = TypeVar("T")

RETRY_SECONDS = 120.0
"""How long a request is repeated, counted from its first failure."""

_QUIET_SECONDS = 5.0  # failures that last longer are mentioned on standard error
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 4.0
_STOP_CHECK_SECONDS = 1.0

_jitter = random.SystemRandom()  # has no state for forked workers to share, or for a seed to depend on


class Retrier:
    """Sends the requests for one S3 prefix, from any number of threads."""

    def __init__(self) -> None:
        self._has_succeeded = False
        self._gave_up_at = self._told_at = -inf

    def send(self, request: Callable[[], T]) -> T:
        """The request's result, or its last error. The request must be safe to repeat."""
        started, first_failure, pause = monotonic(), inf, _FIRST_PAUSE_SECONDS
        while True:
            try:
                result = _in_background(request)
            except BaseError as error:
                if not is_transient(error):
                    raise
                now = monotonic()
                first_failure = min(first_failure, now)
                if now - first_failure >= self._patience(error):
                    self._gave_up_at = now
                    raise
                if now - started >= _QUIET_SECONDS and now - self._told_at >= RETRY_SECONDS:
                    self._told_at = now
                    print(f"S3: {describe(error)}. Retrying for up to two minutes.", file=sys.stderr)
            else:
                self._has_succeeded, self._gave_up_at = True, -inf
                return result
            _raise_if_stopping()
            sleep(pause * _jitter.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _patience(self, error: BaseError) -> float:
        """For how many seconds to repeat a request that failed in this way."""
        if monotonic() - self._gave_up_at < RETRY_SECONDS:
            return 0  # or a lasting outage would cost two minutes for every picture
        if is_credential_lookup(error) and not self._has_succeeded:
            return _QUIET_SECONDS  # most likely this machine has no metadata service
        return RETRY_SECONDS


def _in_background(request: Callable[[], T]) -> T:
    """Call on a daemon thread, which is left behind if the program is stopped meanwhile."""
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(request())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name="twindex-s3", daemon=True).start()
    while not wait([outcome], _STOP_CHECK_SECONDS).done:
        _raise_if_stopping()
    return outcome.result()


def _raise_if_stopping() -> None:
    """Give up while the main thread unwinds from Ctrl-C or the like.

    Only that thread gets the signal's exception. On its way out it waits for thread pools and cleans up,
    and neither may then spend minutes on S3.
    """
    handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    if isinstance(handled, tuple):  # Python 3.11 gives (type, value, traceback)
        handled = handled[1]
    if handled is not None and not isinstance(handled, Exception | GeneratorExit | CancelledError):
        raise OSError(ECANCELED, "the run is being stopped")
