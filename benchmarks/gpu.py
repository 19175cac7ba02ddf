"""Extraction on one GPU, beside a half-precision PyTorch DataLoader loop with as many cores.

    python -m benchmarks.gpu FOLDER --descriptor siglip --workers 8

FOLDER holds JPEGs, all good: use 100,000 or more, as both times include loading the model. Each side has
`--workers` processes that decode, and one that drives the first visible GPU. The loop decodes and resizes as
twindex does. twindex's time is that of its `extract` stage, which also hashes and writes.
`--without-gpu` lets a CPU stand in, only to check that this runs.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import twindex
from benchmarks.measuring import show
from twindex.cluster.devices import GPU, VISIBLE_DEVICES, usable_gpus
from twindex.cluster.local import local_cluster
from twindex.descriptors.backbone import Backbone
from twindex.descriptors.neural import Neural, anchored
from twindex.descriptors.preprocessing import PIXELS
from twindex.images import Picture, decode
from twindex.numerics.scaling import unit_rows
from twindex.store import versions
from twindex.store.backends import open_files
from twindex.store.reading import Reader

BATCH = 256
COMPARED = 200


@dataclass
class Pictures(torch.utils.data.Dataset):
    paths: list[Path]
    model: Neural

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> dict[str, np.ndarray]:
        (inputs,) = self.model.prepare([load(self.paths[number], self.model)])
        return {name: values.copy() for name, values in inputs.items()}


def load(path: Path, model: Neural) -> Picture:
    with path.open("rb") as file:
        return decode(file, model.side)


def loop_seconds(paths: list[Path], model: Neural, workers: int) -> float:
    start = time.perf_counter()
    backbone = Backbone(model.checkpoint, model.first_token, gpu=True)
    network, device = backbone._model.half(), backbone.device
    forward = getattr(network, "get_image_features", network.forward)
    mean, deviation = torch.tensor(model.preprocess.normalisation or [[0], [1]], device=device)[
        ..., None, None
    ]
    loader = torch.utils.data.DataLoader(
        Pictures(paths, model), BATCH, num_workers=workers, pin_memory=device == "cuda"
    )
    outputs = []
    with torch.inference_mode():
        for batch in loader:
            batch = {name: values.to(device, non_blocking=True) for name, values in batch.items()}
            batch[PIXELS] = ((batch[PIXELS] - mean) / deviation).half()
            outputs.append(backbone._summary(backbone._call(forward, batch)).clone())
        torch.cat(outputs).cpu()
    return time.perf_counter() - start


async def stand_in(dask_worker) -> None:
    await dask_worker.set_resources(**{GPU: 1})


def twindex_seconds(folder: Path, index: Path, model: Neural, workers: int, real: bool) -> float:
    with local_cluster(workers if real else workers + 1, gpus=real) as cluster:
        if not real:
            cluster.client.run(stand_in, workers=list(cluster.client.nthreads())[:1])
        report = twindex.build(folder, index, client=cluster.client, descriptor=model.name, hasher="lsh")
    return report.stages["extract"].seconds


def cosines_with_cpu(folder: Path, index: Path, model: Neural) -> np.ndarray:
    files = open_files(index)
    segment = versions.resolve(files).segments[0]
    rows = np.arange(segment.rows)[:: max(1, segment.rows // COMPARED)]
    keys, stored = (Reader(files, segment.array(name)).take(rows) for name in ("keys", "features"))
    expected = model.describe([load(folder / key, model) for key in keys])
    return (unit_rows(stored.astype(np.float64)) * expected).sum(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--descriptor", default="siglip")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--without-gpu", action="store_true")
    options = parser.parse_args()
    gpus = [] if options.without_gpu else usable_gpus()
    if not (gpus or options.without_gpu):
        sys.exit("PyTorch sees no GPU. To check only that this runs, add --without-gpu.")
    os.environ[VISIBLE_DEVICES] = gpus[0] if gpus else ""
    torch.set_num_threads(1)

    model = Neural.fit(anchored(options.descriptor))
    paths = sorted(path for path in options.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    for path in paths:  # so that neither side is the first to read them
        path.read_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        ours = len(paths) / twindex_seconds(options.folder, index, model, options.workers, bool(gpus))
        if len(twindex.open(index)) != len(paths):
            sys.exit(f"{options.folder} must hold good JPEGs, and no other pictures.")
        cosine = cosines_with_cpu(options.folder, index, model).min()
    loop = len(paths) / loop_seconds(paths, model, options.workers)
    device = torch.cuda.get_device_name() if gpus else "no GPU"
    show(
        ["Device", "Images", "twindex, images a second", "DataLoader", "Ratio", "Least cosine with the CPU"],
        [[device, f"{len(paths):,}", f"{ours:,.0f}", f"{loop:,.0f}", f"{ours / loop:.2f}", f"{cosine:.5f}"]],
    )


if __name__ == "__main__":
    main()
