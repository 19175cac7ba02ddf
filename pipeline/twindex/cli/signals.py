"""Turns a request to stop into an exception, so that a run releases what it holds."""

import signal
import sys
import threading
from types import FrameType
from typing import Any

_AGAIN_SECONDS = 0.05


class Stopped(BaseException):
    """Not an `Exception`, so that nothing mistakes it for one bad file."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


def stop_on_signals() -> None:
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGINT, _stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under `nohup`
        signal.signal(signal.SIGHUP, _stop)
    sys.unraisablehook = _stop_again


def _stop(number: int, _frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once
    raise Stopped(number)


def _stop_again(unraisable: Any) -> None:
    """Python drops an exception that is raised inside a finalizer, and the run would go on."""
    if not isinstance(stopped := unraisable.exc_value, Stopped):
        sys.__unraisablehook__(unraisable)
        return
    signal.signal(stopped.number, _stop)
    threading.Timer(_AGAIN_SECONDS, signal.pthread_kill, (threading.get_ident(), stopped.number)).start()
