"""The three large collections, all made from real pictures. Queries come from pictures that no item shows."""

from pathlib import Path

import numpy as np
from PIL import Image

import twindex
from benchmarks.measuring import data_folder
from benchmarks.million import data, images
from twindex import descriptors
from twindex.cluster.local import default_workers
from twindex.images import Picture, decode
from twindex.numerics.linear import principal_axes
from twindex.numerics.scaling import unit_rows
from twindex.search.queries import QueryReader

Arrays = dict[str, np.ndarray]

QUERIES = 2000
MILLION = 1_000_000
_WIDE_VARIANTS = (4, 13, 0, 15, 8)  # see `data.moved`: as it is, mirrored, and three diagonal shifts
_MNIST_TRAINING = 60_000


def wide() -> Arrays:
    """The default descriptor's 1,280 features of CIFAR-10, at length 1. COREL's photos are `unfamiliar`."""
    descriptor, rng = descriptors.fit("mobilenet", [], seed=0), np.random.default_rng(0)

    def describe(pixels: np.ndarray) -> np.ndarray:
        pictures = [Picture(Image.fromarray(each), *each.shape[:2]) for each in pixels]
        return unit_rows(descriptor.describe(pictures)).astype(np.float32)

    def photo(path: Path) -> Picture:
        with path.open("rb") as file:
            return decode(file, descriptor.side)

    photos = [photo(path) for path in sorted((data_folder() / "corel1k").glob("*/*.jpg"))]
    unfamiliar = rng.permutation(unit_rows(descriptor.describe(photos)).astype(np.float32))
    train, test = data.cifar(data_folder())
    queries = describe(rng.permutation(test)[:QUERIES])
    items = np.vstack([describe(data.moved(train, variant)) for variant in _WIDE_VARIANTS])
    order = rng.permutation(len(items))
    classes = order % len(train) // (len(train) // 10)
    return {"items": items[order], "classes": classes, "queries": queries, "unfamiliar": unfamiliar}


def digits() -> Arrays:
    """MNIST's digits, shifted and mirrored, after PCA to 128 dimensions."""
    (train, labels), (test, _) = mnist()
    rng = np.random.default_rng(0)

    def flat(some: np.ndarray, variant: int) -> np.ndarray:
        return data.moved(some, variant).reshape(len(some), -1).astype(np.float32)

    sample = np.vstack([flat(train[variant::60], variant) for variant in range(18)])
    centre = sample.mean(axis=0)
    axes = principal_axes(sample - centre, 128)[0]
    items = np.vstack([(flat(train, variant) - centre) @ axes for variant in range(18)])
    order = rng.permutation(len(items))[:MILLION]
    unseen = np.vstack([flat(test[variant::18], variant) for variant in range(18)])
    queries = (unseen[rng.permutation(len(unseen))[:QUERIES]] - centre) @ axes
    return {"items": items[order], "classes": labels[order % len(train)], "queries": queries}


def jpegs(folder: Path) -> Arrays:
    """The vectors of the index of a million JPEGs in `folder`, which is built if it is not there."""
    folder.mkdir(parents=True, exist_ok=True)
    shards, query_archive = data.jpegs(data_folder(), folder, MILLION)
    if not (path := folder / "jpegs.twx").exists():
        images.build(shards, path, default_workers())
    snapshot = twindex.open(path).snapshot
    queries = snapshot.models.vectors(QueryReader(snapshot).read(query_archive).features)
    return {
        "items": snapshot.columns.read("vectors").astype(np.float32),
        "queries": np.random.default_rng(0).permutation(queries)[:QUERIES].astype(np.float32),
    }


def mnist() -> list[tuple[np.ndarray, np.ndarray]]:
    """The (n, 28, 28) images and (n,) labels of the training set, then those of the test set."""
    with np.load(data_folder() / "mnist.npz") as file:
        parts = (np.split(file[name], [_MNIST_TRAINING]) for name in ("images", "labels"))
        return list(zip(*parts, strict=True))
