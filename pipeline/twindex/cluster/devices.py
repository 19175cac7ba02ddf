"""Finding this machine's GPUs, without importing torch: a process that has used CUDA must not fork."""

import os
import runpy
import subprocess
from importlib.util import find_spec
from pathlib import Path

from twindex.processes import start_python

GPU = "GPU"
"""The Dask resource of a worker that has a GPU to itself."""

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


def usable_gpus() -> list[str]:
    """For each GPU that PyTorch can use here, the value of `CUDA_VISIBLE_DEVICES` that shows it alone."""
    if os.environ.get(VISIBLE_DEVICES) == "" or not _torch_has_cuda():
        return []
    with start_python(__name__, stdout=subprocess.PIPE) as child:
        count = child.communicate()[0]
    return [] if child.returncode else first_gpus(int(count.split()[-1]))


def first_gpus(count: int) -> list[str]:
    """The numbers or UUIDs of the first `count` visible GPUs, or of fewer if the variable names fewer."""
    if VISIBLE_DEVICES not in os.environ:
        return [str(number) for number in range(count)]
    return os.environ[VISIBLE_DEVICES].replace(",", " ").split()[:count]


def _torch_has_cuda() -> bool:
    """Read from PyTorch's version file, as a child process would take seconds to import it."""
    spec = find_spec("torch")
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py"))) if spec and spec.origin else {}
    return bool(build.get("cuda") or build.get("hip"))  # ROCm builds have the same `torch.cuda`


if __name__ == "__main__":
    import torch

    print(torch.cuda.device_count() if torch.cuda.is_available() else 0)
