"""Single-threaded Dask workers, forked from a parent that imported their libraries once for all of them."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from twindex.cluster.credentials import security_from
from twindex.cluster.processes import ONE_THREAD
from twindex.cluster.scheduler import CONFIG, HTTP_ADDRESS

_FAILED_START = 3  # an exit code
_MOST_FAILED_STARTS = 3
_POLL_SECONDS = 0.25


def preload(modules: Iterable[str]) -> None:
    os.environ.update(ONE_THREAD)
    # Imports make little garbage, and a collection in a child would copy the pages that it shares.
    gc.disable()
    for module in ("distributed", "twindex.cluster.tasks", *modules):
        import_module(module)
    gc.freeze()
    gc.enable()
    logging.disable(logging.CRITICAL)


class Crew(AbstractContextManager["Crew"]):
    def __init__(self, scheduler: str, count: int, folder: Path, scratch: Path) -> None:
        """`folder` holds the credentials. Dask's own files go to `scratch`."""
        self._scheduler, self._count, self._folder, self._scratch = scheduler, count, folder, scratch
        self._children: set[int] = set()
        self._failed_starts = 0

    def __exit__(self, *details: Any) -> None:
        for child in self._children:
            os.kill(child, signal.SIGKILL)
        for child in self._children:
            os.waitpid(child, 0)

    def is_short(self) -> bool:
        """Whether any worker has ended, or has yet to start."""
        for child in list(self._children):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                self._children.remove(child)
                failed = os.waitstatus_to_exitcode(status) == _FAILED_START
                self._failed_starts = self._failed_starts + 1 if failed else 0
        return len(self._children) < self._count

    def fill(self) -> None:
        if self._failed_starts >= _MOST_FAILED_STARTS * self._count:
            sys.exit(_FAILED_START)
        parent = os.getpid()
        while len(self._children) < self._count:
            self._children.add(os.fork() or self._be_worker(parent))

    def _be_worker(self, parent: int) -> NoReturn:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            asyncio.run(self._serve(parent))
        except Exception as error:
            print(f"A worker could not start: {error.__cause__ or error}", file=sys.stderr, flush=True)
        finally:
            os._exit(_FAILED_START)

    async def _serve(self, parent: int) -> None:
        import dask
        from distributed import Status, Worker
        from distributed.comm.addressing import get_address_host
        from distributed.utils import get_ip

        dask.config.set(CONFIG)
        worker = await Worker(
            self._scheduler,
            security=security_from(self._folder),
            host=get_ip(get_address_host(self._scheduler)),  # on the network that leads to the scheduler
            protocol="tls",
            nthreads=1,
            memory_limit=0,
            death_timeout=60,
            dashboard_address=HTTP_ADDRESS,
            local_directory=str(self._scratch),
        )
        while worker.status == Status.running and os.getppid() == parent:
            await asyncio.sleep(_POLL_SECONDS)
        os._exit(0)  # an orderly close would wait for a task whose result nobody wants
