"""Clean the training sample: drop copies and outliers, and turn labels into classes."""

import numpy as np

from twindex.numerics import Array, Floats

OUTLIER_LENGTH = 64.0
"""A point further than this from the origin is an outlier. A typical point is 1 from it."""

_MOST_CLASSES = 256
_ROWS = 4096


def training_rows(points: Floats, rng: np.random.Generator) -> Array:
    """The rows of the distinct (n, D) points, in random order, without the outliers if those are few.

    No number of lists can separate copies, and k-means would spend a whole list on each outlier.
    """
    factors = rng.integers(1 << 63, size=points.shape[1], dtype=np.uint64)
    # Adding zero turns -0.0 into 0.0.
    hashes = [(points[at : at + _ROWS] + 0).view(np.uint32) @ factors for at in range(0, len(points), _ROWS)]
    rows = np.sort(np.unique(np.concatenate(hashes), return_index=True)[1])
    outliers = is_outlier(points)[rows]
    if outliers.sum() <= min(max(64, len(rows) // 100), len(rows) // 2):
        rows = rows[~outliers]
    return rng.permutation(rows)


def is_outlier(points: Floats) -> Array:
    """(n,) bool: which of the (n, D) points are longer than OUTLIER_LENGTH."""
    outliers: Array = np.einsum("ij,ij->i", points, points) > OUTLIER_LENGTH**2
    return outliers


def label_classes(labels: Array) -> Array | None:
    """(n,) labels renumbered from 0, commonest first, or None if all are -1.

    The rarest become -1 when there are very many, as each class costs the classifier a row of weights.
    """
    known = labels >= 0
    if not known.any():
        return None
    _, places, counts = np.unique(labels[known], return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))[places]
    classes = np.full(len(labels), -1)
    classes[known] = np.where(ranks < _MOST_CLASSES, ranks, -1)
    return classes
