"""Precision and speed of `dinov2` beside `classic`, and at other input sizes. Needs the neural extra.

    python benchmarks/descriptors.py DATA [--sides 84 112 168 224]

DATA holds `corel1k/<class>/*.jpg`. Each descriptor's features are indexed as `twindex index` would, and every
image is then a query through the table. Times are CPU seconds on one thread, decoding included, and without
loading the model.
"""

import argparse
import io
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import twindex
from twindex import descriptors
from twindex.descriptors.reduction import fit_reduction
from twindex.images import decode

BATCH = 64
NEIGHBOURS = 20


def extract(descriptor: descriptors.Descriptor, files: list[bytes]) -> tuple[np.ndarray, float]:
    """The features, and the images a CPU second."""

    def describe(some: list[bytes]) -> np.ndarray:
        return descriptor.describe([decode(io.BytesIO(file), descriptor.side) for file in some])

    describe(files[:1])
    start = time.process_time()
    features = np.concatenate([describe(files[at : at + BATCH]) for at in range(0, len(files), BATCH)])
    return features, len(files) / (time.process_time() - start)


def precision(descriptor: descriptors.Descriptor, features: np.ndarray, labels: np.ndarray) -> float:
    """The share of each image's nearest others, as an index finds them, that are of its class."""
    reduction = fit_reduction(features, descriptor.blocks, descriptor.dimensions, descriptor.space.normalised)
    vectors = reduction.apply(features)
    with tempfile.TemporaryDirectory() as folder:
        source, index = Path(folder, "vectors.npy"), Path(folder, "index.twx")
        np.save(source, vectors)
        twindex.build(source, index, hasher="lsh", workers=1)
        found = twindex.open(index).search(vectors, NEIGHBOURS + 1).keys.astype(int)
    others = np.array([row[row != query][:NEIGHBOURS] for query, row in enumerate(found)])
    return float((labels[others] == labels[:, None]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sides", nargs="+", type=int, help="dinov2's input sizes, multiples of 14")
    options = parser.parse_args()
    paths = sorted((options.data / "corel1k").rglob("*.jpg"))
    files, labels = [path.read_bytes() for path in paths], np.array([path.parent.name for path in paths])
    classic, neural = (descriptors.fit(name, [], 0) for name in ("classic", "dinov2"))
    inputs = [replace(neural.preprocess, side=side) for side in options.sides or [neural.side]]
    print(f"| Descriptor | Input | Images a second | Precision@{NEIGHBOURS} |")
    print("|---" * 4 + "|")
    for descriptor in [classic, *(replace(neural, preprocess=each) for each in inputs)]:
        features, rate = extract(descriptor, files)
        score = precision(descriptor, features, labels)
        print(f"| `{descriptor.name}` | {descriptor.side} | {rate:,.0f} | {score:.3f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
