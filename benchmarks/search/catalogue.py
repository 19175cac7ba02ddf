"""The data sets by name."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.search import hard, real
from benchmarks.search.datasets import DataSet

LARGE = ("digits", "jpegs", "wide")
FILTERED = ("digits", "wide")
_METRICS = {"text-like": "cosine", "inner-product": "ip"}


@dataclass(frozen=True)
class Catalogue:
    out: Path
    million: Path  # the output folder of benchmarks.million

    def __getitem__(self, name: str) -> DataSet:
        """The data set, which is made if it is not on disk."""
        recipes = {
            "digits": real.digits,
            "jpegs": lambda: real.jpegs(self.million),
            "wide": real.wide,
            "clusters": hard.clusters,
            "hard-cluster": hard.hard_cluster,
            "missing-classes": hard.missing_classes,
            "video": lambda: hard.video(self["wide"]),
            "text-like": lambda: hard.text_like(self["wide"]),
            "drift": lambda: hard.drift(self["digits"]),
            "inner-product": lambda: hard.inner_product(self["wide"]),
        }
        dataset = DataSet(self.out / name, _METRICS.get(name, "l2"))
        if not dataset.path("items").exists():
            arrays = recipes[name]()
            for part in sorted(arrays, key=lambda part: part == "items"):  # which marks the set as complete
                dataset.save(part, arrays[part].astype(np.uint8 if part == "classes" else np.float32))
        return dataset
