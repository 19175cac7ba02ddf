"""A preload for Dask workers. It logs who prepares and embeds, and misbehaves as files in $SPY tell it to."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
from distributed import get_client, get_worker

from twindex.cluster.routing import on_gpu_worker
from twindex.descriptors.neural import Neural
from twindex.stages import extract, gpu


def log(what, count):
    if not get_worker().get_current_task().startswith("extract"):  # any worker may try out a new model
        return
    with Path(os.environ["SPY"], "log").open("a") as file:
        print(what, "gpu" if on_gpu_worker() else "cpu", count, file=file)


def die_once_if_told(name):
    try:
        Path(os.environ["SPY"], name).unlink()
    except FileNotFoundError:
        return
    # As it may at any time, Dask's memory manager first drops other workers' copies of this task's inputs.
    get_client().amm.run_once()
    os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(worker):
    gpu._BATCH_PICTURES = 10
    real_prepare, real_embed, real_receipt = Neural.prepare, Neural.embed_on_gpu, extract.write_receipt

    def prepare(self, pictures):
        log("prepare", len(pictures))
        return real_prepare(self, pictures)

    def embed_on_gpu(self, stacks):
        die_once_if_told("kill-in-embed")
        features = real_embed(self, stacks)
        log("embed", len(features))
        if Path(os.environ["SPY"], "noise").exists():
            features += np.random.default_rng().normal(0, 2e-3, features.shape)
        return features

    def write_receipt(*arguments):
        die_once_if_told("kill-before-receipt")
        real_receipt(*arguments)
        with suppress(FileNotFoundError):
            Path(os.environ["SPY"], "lose-gpu-after-a-shard").rename(Path(os.environ["SPY"], "kill-in-embed"))

    Neural.prepare, Neural.embed_on_gpu, extract.write_receipt = prepare, embed_on_gpu, write_receipt
