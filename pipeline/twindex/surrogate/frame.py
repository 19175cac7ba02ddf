"""The space in which the table works: vectors centred, scaled, and cut to their strongest directions."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.linear import principal_axes
from twindex.numerics.scaling import Scaling, fit_scaling

MAX_WIDTH = 256
"""A local code has this many bits, so it could not tell more directions apart."""

_LONGEST = 4.0


@dataclass(frozen=True)
class Frame:
    scaling: Scaling
    axes: Floats | None  # (d, MAX_WIDTH), or None where the vectors are narrow enough

    def place(self, vectors: Array) -> tuple[Floats, Floats]:
        """(n, d) vectors as (n, D) points, and the squared length of what each loses on the way."""
        scaled = self.scaling.apply(vectors)
        if self.axes is None:
            return scaled, np.zeros(len(scaled), np.float32)
        points = scaled @ self.axes
        lost = np.einsum("ij,ij->i", scaled, scaled) - np.einsum("ij,ij->i", points, points)
        return points, np.maximum(lost, 0)


def fit_frame(vectors: Array) -> Frame:
    scaling = fit_scaling(vectors)
    if vectors.shape[1] <= MAX_WIDTH:
        return Frame(scaling, None)
    scaled = scaling.apply(vectors)
    # A wild row must not claim an axis, nor drown the others in rounding.
    scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True) / _LONGEST, 1)
    return Frame(scaling, principal_axes(scaled, MAX_WIDTH)[0])
