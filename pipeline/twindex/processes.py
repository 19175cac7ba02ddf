"""Child processes. They are plain subprocesses: `multiprocessing` would run the user's script again."""

import os
import subprocess
import sys
from typing import Any

ONE_BLAS_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

ONE_THREAD = ONE_BLAS_THREAD | {"NUMBA_NUM_THREADS": "1"}


def start_python(module: str, *arguments: str, **pipes: Any) -> "subprocess.Popen[bytes]":
    """Run a module of twindex in a new process that finds the same packages as this one."""
    path = os.pathsep.join(filter(None, sys.path))
    environment = {**os.environ, **ONE_THREAD, "PYTHONPATH": path}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments], stdin=subprocess.PIPE, env=environment, **pipes
    )
