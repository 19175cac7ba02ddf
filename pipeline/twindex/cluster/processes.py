"""Starting child processes without `multiprocessing` running the user's script again in each of them."""

import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
from typing import Any

ONE_BLAS_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_ONE_THREAD = ONE_BLAS_THREAD | {"NUMBA_NUM_THREADS": "1"}


def start_python(module: str, *arguments: str, **pipes: Any) -> "subprocess.Popen[bytes]":
    """Run a module of twindex in a new process that finds the same packages as this one."""
    path = os.pathsep.join(filter(None, sys.path))
    environment = {**os.environ, **_ONE_THREAD, "PYTHONPATH": path}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments], stdin=subprocess.PIPE, env=environment, **pipes
    )


def start_fork_server(folder: str) -> dict[str, Any]:
    """Begin to import the workers' libraries, once for all of them, in the process that nannies fork from.

    Returns the Dask configuration that makes them use it. Temporary files of this process go to `folder`.
    """
    os.environ.update(_ONE_THREAD)
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")  # no thread where forks happen
    tempfile.tempdir = folder
    sys.warnoptions.append("ignore:resource_tracker")  # it warns as it tidies up after killed workers
    multiprocessing.set_forkserver_preload(["twindex.cluster.preload"])
    try:
        multiprocessing.forkserver.ensure_running()
    except OSError:  # the folder's path is too long for a socket, so each worker imports for itself
        return {"distributed.worker.multiprocessing-method": "spawn"}
    return {"distributed.worker.multiprocessing-method": "forkserver"}
