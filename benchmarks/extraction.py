"""Speed of the descriptors beside imagehash's pHash, decoding included, and their precision by class.

    python benchmarks/extraction.py DATA

DATA holds `corel1k/<class>/*.jpg`, `photos/*.jpg` and `cifar10.tar.gz`. Files are read into memory first.
Times are CPU seconds on one thread, the best of a few rounds in which the contenders take turns.
"""

import argparse
import io
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from twindex import descriptors
from twindex.descriptors.reduction import fit_reduction
from twindex.images import decode

BATCH = 64
CIFAR_STEP = 20
NEIGHBOURS = 20
TIMED_FILES = 300


def read_folder(folder: Path) -> tuple[list[bytes], list[str]]:
    paths = sorted(folder.rglob("*.jpg"))
    return [path.read_bytes() for path in paths], [path.parent.name for path in paths]


def read_archive(path: Path) -> tuple[list[bytes], list[str]]:
    files, labels = [], []
    with tarfile.open(path, "r|gz") as archive:
        for number, member in enumerate(member for member in archive if member.isfile()):
            if number % CIFAR_STEP == 0:
                files.append(archive.extractfile(member).read())
                labels.append(Path(member.name).parent.name)
    return files, labels


def fit(name: str, files: list[bytes]) -> descriptors.Descriptor:
    chosen = np.random.default_rng(0).permutation(len(files))[: descriptors.sample_size(name)]
    return descriptors.fit(name, (decode(io.BytesIO(files[i]), descriptors.side_of(name)) for i in chosen), 0)


def extract(descriptor: descriptors.Descriptor, files: list[bytes]) -> np.ndarray:
    batches = (files[start : start + BATCH] for start in range(0, len(files), BATCH))
    features = []
    for batch in batches:
        pictures = [decode(io.BytesIO(file), descriptor.side) for file in batch]
        features.append(descriptor.describe(pictures))
    return np.concatenate(features)


def phash(files: list[bytes]) -> list[imagehash.ImageHash]:
    return [imagehash.phash(Image.open(io.BytesIO(file))) for file in files]


def rates(contenders: dict[str, Callable], files: list[bytes], rounds: int) -> dict[str, float]:
    """Images a CPU second for each contender."""
    best = dict.fromkeys(contenders, 0.0)
    for run in contenders.values():
        run(files[:1])  # imports and filter banks
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.process_time()
            run(files)
            best[name] = max(best[name], len(files) / (time.process_time() - start))
    return best


def precision(descriptor: descriptors.Descriptor, files: list[bytes], labels: list[str]) -> float:
    """The share of each image's nearest others, by exact L2, that are of its class."""
    features = extract(descriptor, files)
    reduction = fit_reduction(features, descriptor.blocks, descriptor.dimensions, descriptor.space.normalised)
    vectors = reduction.apply(features)
    ranks = np.square(vectors).sum(axis=1) - 2 * vectors @ vectors.T
    np.fill_diagonal(ranks, np.inf)
    classes = np.array(labels)
    return float((classes[np.argpartition(ranks, NEIGHBOURS)[:, :NEIGHBOURS]] == classes[:, None]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--descriptors", nargs="+", choices=descriptors.NAMES, default=["classic", "paper"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    collections = {
        "COREL-1k": read_folder(options.data / "corel1k"),
        "Camera JPEGs": read_folder(options.data / "photos"),
        "CIFAR-10": read_archive(options.data / "cifar10.tar.gz"),
    }
    print(f"| Images | Descriptor | Images a second | pHash | Ratio | Precision@{NEIGHBOURS} |")
    print("|---" * 6 + "|")
    for title, (files, labels) in collections.items():
        fitted = {name: fit(name, files) for name in options.descriptors}
        contenders = {"pHash": phash} | {name: partial(extract, found) for name, found in fitted.items()}
        speed = rates(contenders, files[:: -(-len(files) // TIMED_FILES)], options.rounds)
        for name, descriptor in fitted.items():
            score = f"{precision(descriptor, files, labels):.3f}" if len(set(labels)) > 1 else ""
            print(
                f"| {title} ({len(files):,}) | `{name}` | {speed[name]:,.0f} | {speed['pHash']:,.0f} "
                f"| {speed[name] / speed['pHash']:.2f} | {score} |",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
