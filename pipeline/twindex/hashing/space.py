"""The space that a hasher works in: scaled vectors, on their principal axes if they are wide."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.numerics.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Space:
    """Maps (n, d) vectors to (n, k) points."""

    scaling: Scaling
    axes: Array | None = None  # (d, k) orthonormal columns

    @property
    def width(self) -> int:
        """d, the dimensions of the input."""
        return len(self.scaling.centre)

    def apply(self, vectors: Array) -> Array:
        """The points, in float64."""
        points = self.scaling.apply(vectors).astype(np.float64)
        return points if self.axes is None else points @ self.axes

    def arrays(self) -> dict[str, Array]:
        """What `from_arrays` needs."""
        arrays = {"centre": self.scaling.centre, "scale": np.array([self.scaling.scale])}
        return arrays if self.axes is None else arrays | {"axes": self.axes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Space":
        """The inverse of `arrays`."""
        return cls(Scaling(arrays["centre"], float(arrays["scale"].item())), arrays.get("axes"))
