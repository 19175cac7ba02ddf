"""Which rows of features have no place in a metric space."""

import numpy as np

from twindex.numerics import Array


def row_problems(features: Array, cosine: bool) -> dict[int, str]:
    """Map each row of (n, d) features that has no distance to others to the reason, for a message."""
    problems = {}
    if features.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist():
            problems[row] = "holds NaN or infinite values"
    if cosine:
        for row in np.flatnonzero(~features.any(axis=1)).tolist():
            problems[row] = "is all zeros, so it has no cosine distance"
    return problems
