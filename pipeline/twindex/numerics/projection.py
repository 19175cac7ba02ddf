"""Centre and scale vectors, then keep their principal axes: the first step of hashers and of IVF search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.linear import principal_axes
from twindex.numerics.scaling import Scaling, fit_scaling

_LONGEST = 4.0  # times a typical row: no row weighs more than this in the PCA


@dataclass(frozen=True, eq=False)
class Projection:
    """Maps (n, d) vectors of any real type to (n, D) points, of which a typical one is about 1 long."""

    scaling: Scaling
    axes: Floats | None = None  # (d, D) orthonormal columns; None keeps every dimension

    @property
    def width(self) -> int:
        """d, the dimensions of the input."""
        return len(self.scaling.centre)

    def project(self, vectors: Array) -> Floats:
        """The points in float32. Their last digit can depend on the other rows of the batch."""
        scaled = self.scaling.apply(vectors)
        return scaled if self.axes is None else scaled @ self.axes

    def project_float64(self, vectors: Array) -> Array:
        """The points in float64, for comparisons that float32's rounding could flip."""
        scaled = self.scaling.apply(vectors).astype(np.float64)
        return scaled if self.axes is None else scaled @ self.axes

    def decompose(self, vectors: Array) -> tuple[Floats, Floats]:
        """The float32 points, and the (n,) squared length of the part of each that the axes discard."""
        scaled = self.scaling.apply(vectors)
        if self.axes is None:
            return scaled, np.zeros(len(scaled), np.float32)
        points = scaled @ self.axes
        discarded = np.einsum("ij,ij->i", scaled, scaled) - np.einsum("ij,ij->i", points, points)
        return points, np.maximum(discarded, 0)

    def arrays(self) -> dict[str, Array]:
        """The whole state as named arrays, for `from_arrays`."""
        arrays = {"centre": self.scaling.centre, "scale": np.array([self.scaling.scale])}
        return arrays if self.axes is None else arrays | {"axes": self.axes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The inverse of `arrays`. Other names in the mapping are ignored."""
        return cls(Scaling(arrays["centre"], float(arrays["scale"].item())), arrays.get("axes"))


def fit_projection(vectors: Array, max_width: int) -> Projection:
    """Fit to (n, d) vectors, n >= 1. PCA is used only if d is more than `max_width`, which is then D."""
    scaling = fit_scaling(vectors)
    if vectors.shape[1] <= max_width:
        return Projection(scaling)
    scaled = scaling.apply(vectors)
    # An outlier must not claim an axis, nor drown the others in rounding.
    scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True) / _LONGEST, 1)
    return Projection(scaling, principal_axes(scaled, max_width)[0])
