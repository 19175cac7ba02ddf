"""The worker's side of a task.

A worker keeps what a stage's tasks share, so that it is unpickled once. Nothing is registered with the
scheduler: a driver that is killed leaves nothing behind on a cluster that others use.
"""

import os
import pickle
import socket
import threading
from dataclasses import dataclass, field
from typing import Any

from distributed import get_worker
from threadpoolctl import threadpool_limits

from twindex.cluster.processes import ONE_BLAS_THREAD
from twindex.errors import ClusterError, TwindexError
from twindex.version import VERSION

_MOST_RUNS = 2
_IDLE_SECONDS = 120


@dataclass
class _Held:
    """What this process keeps for one run."""

    token: str = ""
    shared: Any = None
    passed: set[bytes] = field(default_factory=set)
    uses: int = 0


_held: dict[str, _Held] = {}  # the least recently used comes first
_lock = threading.Lock()


def run_task(version: str, *arguments: Any) -> tuple[str, bytes | None]:
    """The worker's address and the pickled result, or None if the worker must be sent the shared value.

    Every release must keep this name and its first argument, so that any two can tell that they differ.
    """
    worker = get_worker()
    who = f"the worker {worker.address} on {socket.gethostname()}"
    if version != VERSION:
        raise ClusterError(
            f"{who} runs twindex {VERSION}, but this is twindex {version}. "
            "Install the same release everywhere, and restart the workers"
        )
    try:
        return worker.address, _run(worker, who, *arguments)
    except ImportError as error:
        raise ClusterError(f"{who} lacks a package ({error}). Install it there, and run again") from None
    except OSError as error:  # the source and the index have errors of their own
        raise ClusterError(f"{who} failed: {error}. Check its disks, and run again") from None


def _run(
    worker: Any, who: str, run: str, token: str, checks: list[bytes], job: bytes, pickled: bytes | None
) -> bytes | None:
    with _lock:
        held = _hold(run)
        for check in checks:
            if check not in held.passed:
                _pass(check, who)
                held.passed.add(check)
        if held.token != token:
            held.token, held.shared = "", None
            if pickled is None:
                return None
            held.token, held.shared = token, pickle.loads(pickled)
        shared = held.shared
    try:
        function, argument = pickle.loads(job)
        return pickle.dumps(function(shared, argument), pickle.HIGHEST_PROTOCOL)
    finally:
        worker.loop.add_callback(worker.loop.call_later, _IDLE_SECONDS, _forget, run, held.uses)


def _hold(run: str) -> _Held:
    if run not in _held:
        # Sums come out differently on several BLAS threads. The variables reach a BLAS that loads later.
        threadpool_limits(1)
        os.environ.update(ONE_BLAS_THREAD)
    held = _held[run] = _held.pop(run, _Held())
    held.uses += 1
    for old in list(_held)[:-_MOST_RUNS]:
        _held.pop(old, None)
    return held


def _forget(run: str, uses: int) -> None:
    """Runs in the worker's event loop, which must not wait for the lock."""
    if (held := _held.get(run)) and held.uses == uses:
        _held.pop(run, None)


def _pass(check: bytes, who: str) -> None:
    try:
        pickle.loads(check)()
    except TwindexError as error:
        raise ClusterError(f"{error} ({who})") from None
