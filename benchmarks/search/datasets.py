"""A data set on disk: items, queries, filters and true neighbours, as npy files that are made once."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

K = 10
"""The number of neighbours wherever speed is measured."""

MOST_NEIGHBOURS = 1000
SHARES = ("0.1%", "1%", "10%", "50%")
FILTERS = tuple(f"{kind}-{share}" for kind in ("random", "class") for share in SHARES)


@dataclass(frozen=True)
class DataSet:
    """A folder with `items.npy` and `queries.npy`, both float32. The rest is derived on first use."""

    folder: Path
    metric: str = "l2"

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(np.load(self.path(name), mmap_mode="r"))

    def save(self, name: str, array: np.ndarray) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := self.path(f".{name}"), array)
        unfinished.replace(self.path(name))

    def neighbours(self, queries: str = "queries", among: str | None = None) -> np.ndarray:
        """The rows of each query's nearest items, nearest first: 1,000, or K of those that a filter keeps."""
        if not self.path(name := f"{queries}-neighbours" + (f"-{among}" if among else "")).exists():
            import faiss

            metric = faiss.METRIC_INNER_PRODUCT if self.metric == "ip" else faiss.METRIC_L2
            if among:
                rows = self.kept_rows(among)
                self.save(name, rows[faiss.knn(self[queries], self["items"][rows], K, metric)[1]])
            else:
                self.save(name, faiss.knn(self[queries], self["items"], MOST_NEIGHBOURS, metric)[1])
        return self[name]

    def labels(self) -> np.ndarray:
        """(items,) integers from 0 to 24, which serve all of `FILTERS` although an item has only one label.

        An item is in one of five groups at random, and in one of five by its class. The first four of each
        kind hold `SHARES` of the items. By class, they are a hundredth of class 7, a tenth of class 6,
        class 5, and classes 0 to 4. The label is five times the random group, plus the group by class.
        """
        if not self.path("labels").exists():
            classes = self["classes"]
            first, second = np.random.default_rng(1).random((2, len(classes)))
            at_random = np.searchsorted(np.cumsum([0.001, 0.01, 0.1, 0.5]), first)
            groups = (
                (classes == 7) & (second < 0.01),
                (classes == 6) & (second < 0.1),
                classes == 5,
                classes < 5,
            )
            self.save("labels", 5 * at_random + np.select(groups, range(4), 4))
        return self["labels"]

    def kept_rows(self, among: str) -> np.ndarray:
        """The ascending rows that one of `FILTERS` keeps."""
        return np.flatnonzero(np.isin(self.labels(), self.kept_labels(among)))

    def kept_labels(self, among: str) -> list[int]:
        """The labels that one of `FILTERS` keeps: five, less any that no item has."""
        kind, share = among.split("-")
        used = np.flatnonzero(np.bincount(self.labels()))
        return used[(used // 5 if kind == "random" else used % 5) == SHARES.index(share)].tolist()


def recall(found: np.ndarray, neighbours: np.ndarray) -> float:
    """The share of the true k nearest that are among (queries, k) found rows. `neighbours` may be larger."""
    pairs = zip(found, neighbours[: len(found), : found.shape[1]], strict=True)
    return float(np.mean([np.isin(true, rows).mean() for rows, true in pairs]))
