"""The data sets as features, and their random splits. Nothing is ever fitted to a query."""

import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from twindex import descriptors, images
from twindex.descriptors.paper import Paper
from twindex.descriptors.reduction import fit_reduction
from twindex.numerics.linear import principal_axes


@dataclass(frozen=True)
class Split:
    """Hashers are fitted to `fitting`, and `queries` are searched for among `items`."""

    fitting: np.ndarray
    items: np.ndarray
    queries: np.ndarray
    # Labels of the items, whose first rows are the fitting rows, and of the queries.
    item_labels: np.ndarray | None = None
    query_labels: np.ndarray | None = None

    @property
    def fitting_labels(self) -> np.ndarray:
        return self.item_labels[: len(self.fitting)]


@dataclass(frozen=True)
class DataSets:
    folder: Path
    cache: Path

    @cached_property
    def mnist(self) -> tuple[np.ndarray, np.ndarray]:
        with np.load(self.folder / "mnist.npz") as file:
            return file["images"].reshape(-1, 28 * 28), file["labels"]

    @cached_property
    def cifar_gist(self) -> np.ndarray:
        """(30,000, 512): every second image. The hashers' constants were chosen on some of the others."""

        def describe() -> np.ndarray:
            with tarfile.open(self.folder / "cifar10.tar.gz") as archive:
                files = (archive.extractfile(member) for row, member in enumerate(archive) if row % 2)
                return descriptors.grey_gist([images.decode(file, 64) for file in files])

        return self._features("cifar-gist", describe)

    def corel_split(self, run: int) -> Split:
        """500 items and 500 queries, by the `paper` descriptor and PCA to 25."""
        paths = sorted((self.folder / "corel1k").glob("*/*.jpg"))
        paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))]
        # The images that gave the visual words are items in every run.
        fixed, side = descriptors.sample_size("paper"), descriptors.side_of("paper")

        def picture(path: Path) -> images.Picture:
            with path.open("rb") as file:
                return images.decode(file, side)

        def describe() -> np.ndarray:
            descriptor = descriptors.fit("paper", map(picture, paths[:fixed]), seed=0)
            return np.vstack([descriptor.describe([picture(path)]) for path in paths])

        features, labels = self._features("corel-paper", describe), np.array([p.parent.name for p in paths])
        order = np.concatenate([np.arange(fixed), np.random.default_rng(run).permutation(range(fixed, 1000))])
        reduction = fit_reduction(features[order[:500]], Paper.blocks, Paper.dimensions)
        items, queries = np.split(reduction.apply(features[order]), 2)
        return Split(items, items, queries, *np.split(labels[order], 2))

    def labelled_mnist_split(self, run: int) -> Split:
        """1,000 queries against 69,000 items, after PCA to 128. Hashers train on the first 20,000 items."""
        pixels, labels = self.mnist
        order = np.random.default_rng(run).permutation(len(pixels))
        vectors = reduced(pixels[order], 20_000, 128)
        return Split(vectors[:20_000], *np.split(vectors, [69_000]), *np.split(labels[order], [69_000]))

    def _features(self, name: str, describe: Callable[[], np.ndarray]) -> np.ndarray:
        path = self.cache / f"{name}.npy"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial.npy")
            np.save(partial, describe())
            partial.replace(path)
        return np.load(path)


def paper_split(features: np.ndarray, run: int) -> Split:
    """Section 4.4: 3,000 training, 1,000 validation and 1,000 query items, after PCA to 40."""
    vectors = reduced(
        features[np.random.default_rng(run).choice(len(features), 5000, replace=False)], 3000, 40
    )
    return Split(vectors[:4000], vectors[:3000], vectors[4000:])


def reduced(features: np.ndarray, training: int, dimensions: int) -> np.ndarray:
    """All rows on the principal axes of the first `training`."""
    rows = features.astype(np.float32)
    rows -= rows[:training].mean(axis=0)
    return rows @ principal_axes(rows[:training], dimensions)[0]
