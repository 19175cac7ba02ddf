"""The process that workers are forked from. By default, each worker imports every library for itself."""

import multiprocessing.forkserver
import os
import sys
import tempfile
from typing import Any

from twindex.processes import ONE_THREAD


def start_fork_server(folder: str) -> dict[str, Any]:
    """Begin to import the workers' libraries, once for all of them, in the process that nannies fork from.

    Returns the Dask configuration that makes them use it. Temporary files of this process go to `folder`.
    """
    os.environ.update(ONE_THREAD)
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")  # no thread where forks happen
    tempfile.tempdir = folder
    sys.warnoptions.append("ignore:resource_tracker")  # it warns as it tidies up after killed workers
    multiprocessing.set_forkserver_preload(["twindex.cluster.preload"])
    try:
        multiprocessing.forkserver.ensure_running()
    except OSError:  # the folder's path is too long for a socket, so each worker imports for itself
        return {"distributed.worker.multiprocessing-method": "spawn"}
    return {"distributed.worker.multiprocessing-method": "forkserver"}
