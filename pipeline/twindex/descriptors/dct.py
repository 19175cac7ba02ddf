"""The coarse layout of light and dark: the lowest 8 x 8 coefficients of the cosine transform."""

from functools import cache

import numpy as np

from twindex.numerics import Array, Floats

_ORDER = 8
WIDTH = _ORDER**2


def low_frequencies(grey: Floats) -> Floats:
    """(n, side, side) levels from 0 to 255, to (n, 64). The first column is the mean, with white at 1."""
    basis = _basis(grey.shape[-1])
    coefficients: Array = (basis @ grey @ basis.T).reshape(len(grey), WIDTH) / 255
    return coefficients


@cache
def _basis(side: int) -> Floats:
    basis = np.cos(np.pi * np.outer(np.arange(_ORDER), np.arange(side) + 0.5) / side) / side
    basis[1:] *= np.sqrt(2)
    return np.asarray(basis, dtype=np.float32)
