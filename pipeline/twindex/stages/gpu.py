"""Extraction with a PyTorch model on GPU workers.

An extraction task still reads, decodes and writes its shards on a CPU worker. It sends the prepared pictures
to a GPU in batches, and prepares the next batch while one is away. It never gets further ahead than that, so
memory is bounded whatever the size of a shard or an archive.
"""

from collections.abc import Sequence

import numpy as np

from twindex.cluster.devices import GPU
from twindex.cluster.routing import GpuCall, on_gpu_worker
from twindex.descriptors.neural import Neural
from twindex.descriptors.preprocessing import Inputs
from twindex.images import Picture
from twindex.numerics import Array, Floats
from twindex.sources.readers import Decoder, ItemBatch, ItemReader
from twindex.stages.build import Build
from twindex.stages.describer import Describer, picture_columns

_BATCH_PICTURES = 256
_BATCH_BYTES = 64 << 20


def say_which_gpu(build: Build) -> None:
    """Ask one of the GPU workers what it has, ahead of any batches that wait there."""
    executor = build.executor
    task = executor.submit("extract-device", _gpu_name, resources={GPU: 1}, priority=2)
    if name := executor.result(task):
        build.say(f"The model runs on {name}.")
    else:
        executor.progress.warn(
            f"A worker has the resource {GPU}, but its PyTorch sees no GPU, so the model runs slowly on its "
            "CPU. Install a CUDA build of PyTorch there, or start the worker without that resource."
        )


def read_with_gpu(
    reader: ItemReader, places: Sequence[bytes], decoder: Decoder, describer: Describer
) -> ItemBatch:
    """`reader.features`, but the features come from a GPU worker."""
    assert isinstance(describer.descriptor, Neural)
    batcher = _Batcher(describer.descriptor)

    def describe(pictures: Sequence[Picture]) -> dict[str, Array]:
        for picture in pictures:
            batcher.add(picture)
        return picture_columns(pictures)

    read = reader.features(places, decoder, describe)
    features = read.columns["features"] = np.zeros((len(places), describer.width), np.float32)
    if good := [at for at in range(len(places)) if at not in read.skipped and at not in read.unreadable]:
        features[good] = batcher.finish()
    return read


class _Batcher:
    """Holds one batch that is being filled, and at most one that is with a GPU worker."""

    def __init__(self, model: Neural) -> None:
        self._model = model
        self._prepared: list[Inputs] = []
        self._bytes = 0
        self._away: GpuCall | None = None  # the last batch
        self._features: list[Floats] = []

    def add(self, picture: Picture) -> None:
        self._prepared += self._model.prepare([picture])
        self._bytes += sum(values.nbytes for values in self._prepared[-1].values())
        if len(self._prepared) >= _BATCH_PICTURES or self._bytes >= _BATCH_BYTES:
            self._send()

    def finish(self) -> Floats:
        """The (n, width) features of the n >= 1 pictures that were added, in their order."""
        if self._prepared:
            self._send()
        self._receive()
        return np.concatenate(self._features)

    def _send(self) -> None:
        stacks, self._prepared, self._bytes = self._model.stack(self._prepared), [], 0
        self._receive()
        if on_gpu_worker():  # the cluster has no other kind
            self._features.append(self._model.embed_on_gpu(stacks))
        else:
            self._away = GpuCall("extract-embed", self._model.embed_on_gpu, stacks)

    def _receive(self) -> None:
        if self._away is not None:
            self._features.append(self._away.result())
            self._away = None


def _gpu_name() -> str | None:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None
