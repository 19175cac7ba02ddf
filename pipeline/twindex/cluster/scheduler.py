"""The scheduler of a cluster that twindex starts. It runs in the driver, behind TLS."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twindex.cluster.credentials import security_from

if TYPE_CHECKING:
    from distributed import Client

NO_MESSAGE_LOGS = {"distributed.admin.low-level-log-length": 0}
"""Or each connection keeps its last thousand messages, with the keys and samples that they carried."""

CONFIG: dict[str, Any] = {
    **NO_MESSAGE_LOGS,
    # The run itself decides what to do with the tasks of a dead worker, and how long to wait for one.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.no-workers-timeout": None,
    "distributed.scheduler.idle-timeout": None,
    # Dask always opens an HTTP port, and its pages ask for no credentials.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # With no dashboard to show it, Dask's watch on itself would only take time from the tasks.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}
HTTP_ADDRESS = "127.0.0.1:0"


@contextmanager
def own_scheduler(host: str, folder: Path) -> Iterator[tuple["Client", str]]:
    """A client and the address of a new scheduler, which admits only the folder's credentials."""
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(NO_MESSAGE_LOGS))  # read whenever a worker connects
        with dask.config.set(CONFIG):
            scheduler = LocalCluster(
                n_workers=0,
                host=host,
                scheduler_port=0,
                security=security_from(folder),
                dashboard_address=HTTP_ADDRESS,
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        stack.callback(scheduler.close)
        client = Client(scheduler, set_as_default=False)
        stack.callback(client.close)
        yield client, scheduler.scheduler_address
