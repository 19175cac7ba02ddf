"""The default descriptor beside `classic`, `dinov2` and plain timm: python -m benchmarks.default [PART...]

Needs TWINDEX_DATA, and for `speed` what .ci/run installs. Times are on one thread. Those of `speed` are CPU
seconds, decoding included: the best of a few rounds in which the contenders take turns.
"""

import argparse
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

import twindex
from benchmarks.extraction import NEIGHBOURS, extract, rates, read_archive, read_folder
from benchmarks.measuring import command, data_folder, show
from tests.descriptors import timm_features
from twindex import descriptors
from twindex.descriptors.mobilenet import INPUT_SIDE, MobileNet
from twindex.descriptors.mobilenet.weights import FILE, read_weights
from twindex.descriptors.reduction import fit_reduction
from twindex.images import decode
from twindex.numerics.scaling import unit_rows
from twindex.progress import Progress

NAMES = "mobilenet", "classic"
TIMED_FILES = 64
TIMM_BATCH = 8


def speed(folder: Path) -> None:
    import torch

    torch.set_num_threads(1)
    # dinov2 loads first, as transformers would take timm's stand-in for torchvision for the real one.
    contenders = {name: partial(extract, descriptors.fit(name, [], 0)) for name in (*NAMES, "dinov2")}
    (folder / FILE).write_bytes(read_weights(Progress()))
    model, inputs = timm_features.network(folder / FILE)

    def plain_timm(files: list[bytes]) -> None:
        """It gets twindex's decoder, which is faster than a plain `Image.open`."""
        for start in range(0, len(files), TIMM_BATCH):
            images = [decode(io.BytesIO(file), MobileNet.side).image for file in files[start:][:TIMM_BATCH]]
            size = INPUT_SIDE, INPUT_SIDE
            model(inputs(np.array([image.resize(size, Image.Resampling.BICUBIC) for image in images])))

    files = read_folder(data_folder() / "corel1k")[0]
    found = rates(contenders | {"timm": plain_timm}, files[:: len(files) // TIMED_FILES][:TIMED_FILES], 5)
    rows = [(name, f"{rate:,.0f}", f"{rate / found['dinov2']:.1f}") for name, rate in found.items()]
    show(["COREL-1k", "Images a second", "Times dinov2"], rows)


def indexes(folder: Path) -> None:
    """Precision through a default index and with nothing rounded, its size, and the time of one search."""
    collections = {
        "COREL-1k": read_folder(data_folder() / "corel1k"),
        "CIFAR-10": read_archive(data_folder() / "cifar10.tar.gz"),
    }
    rows = []
    for title, (files, labels) in collections.items():
        source = folder / title
        source.mkdir()
        for number, file in enumerate(files):
            (source / f"{number:05}.jpg").write_bytes(file)
        paths = {name: folder / f"{title}-{name}.twx" for name in NAMES}
        for name, path in paths.items():
            command("index", source, path, f"--descriptor={name}", "--json")
        query = source / "00000.jpg"
        turns = [
            [command("search", paths[name], query, "--json").seconds for name in NAMES] for _ in range(6)
        ]
        for (name, path), seconds in zip(paths.items(), np.median(turns[1:], axis=0), strict=True):
            index = twindex.open(path)
            twindex.export(path, folder / "features.h5", overwrite=True)
            scores = [
                precision(index.search(folder / "features.h5", NEIGHBOURS + 1, exact=exact).rows, labels)
                for exact in (False, True)
            ]
            scores.append(precision(unrounded_neighbours(name, files), labels))
            (segment,) = index.snapshot.manifest.segments
            size = (segment.items.size + segment.encoded.size) / len(index)
            rows.append([title, name, *(f"{each:.4f}" for each in scores), f"{size:,.0f}", f"{seconds:.2f}"])
    titles = ["Images", "Descriptor", f"Precision@{NEIGHBOURS}", "Exact search", "Nothing rounded"]
    show([*titles, "Bytes an image", "Seconds for `twindex search`"], rows)


def unrounded_neighbours(name: str, files: list[bytes]) -> np.ndarray:
    descriptor = descriptors.fit(name, [], 0)
    if isinstance(descriptor, MobileNet):
        images = (decode(io.BytesIO(file), descriptor.side).image for file in files)
        features = unit_rows(np.array([descriptor.embed(image) for image in images]))
    else:
        features = extract(descriptor, files)
    reduction = fit_reduction(features, descriptor.blocks, descriptor.dimensions, descriptor.space.normalised)
    vectors = reduction.apply(features)
    return np.argsort(np.square(vectors).sum(axis=1) - 2 * vectors @ vectors.T, axis=1)


def precision(neighbours: np.ndarray, labels: list[str]) -> float:
    """The share of each image's nearest others that are of its class."""
    classes = np.array(labels)
    others = np.array([row[row != own][:NEIGHBOURS] for own, row in enumerate(neighbours)])
    return float((classes[others] == classes[:, None]).mean())


def main() -> None:
    parts = {"speed": speed, "indexes": indexes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=" or ".join(parts))
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
