"""Fit one hasher to a split, and count what its codes retrieve."""

import time

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.papers.datasets import Split
from twindex import hashing
from twindex.evaluation import curves
from twindex.settings.twin import TwinSettings

RECALLS = np.arange(1, 20) / 20

Method = str | TwinSettings  # a hasher's name, or settings of the twin hasher


def true_neighbours(split: Split) -> np.ndarray:
    """(queries, items) booleans: within the items' mean distance to their 50th nearest other item."""
    radius = np.partition(cdist(split.items, split.items), 50, axis=1)[:, 50].mean()
    return cdist(split.queries, split.items) <= radius


def same_class(split: Split) -> np.ndarray:
    return split.query_labels[:, None] == split.item_labels


def hamming_distances(
    method: Method, split: Split, bits: int, seed: int, supervised: bool = False
) -> tuple[np.ndarray, float]:
    """(queries, items) distances, and the CPU seconds that fitting took."""
    name, settings = (method, None) if isinstance(method, str) else ("twin", method)
    labels = split.fitting_labels if supervised else None
    start = time.process_time()
    hasher = hashing.fit(name, split.fitting, bits, labels, seed, settings=settings)
    seconds = time.process_time() - start
    columns = hasher.encode(split.items).T.copy()
    rows = [
        np.bitwise_count(code[:, None] ^ columns).sum(axis=0, dtype=np.uint16)
        for code in hasher.encode(split.queries)
    ]
    return np.array(rows), seconds


def curve_scores(distances: np.ndarray, relevant: np.ndarray, bits: int) -> dict:
    """The area, and the curve read off at fixed recalls so that runs can be averaged."""
    counts = curves.radius_counts(distances, relevant, bits)
    precision, recall = curves.precision_recall(counts)
    known = ~np.isnan(precision)
    return {
        "area": curves.curve_area(counts),
        "precision at recall 0.5": np.interp(0.5, recall[known], precision[known]),
        "curve": np.interp(RECALLS, recall[known], precision[known]).tolist(),
    }
