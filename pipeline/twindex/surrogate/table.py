"""The trained model of the IVF index: which lists an item goes into, and what they store of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.linear import orthogonal_blocks
from twindex.numerics.projection import Projection
from twindex.surrogate.assignment import ListCells, list_chooser
from twindex.surrogate.lists import CODE_WORDS, FIELDS, LIST, LOCAL_BITS, RADIUS, ROW
from twindex.surrogate.network import QuantizerNetwork


@dataclass(frozen=True)
class IvfModel:
    """Turns vectors into list entries.

    An item's local code is the signs of its residual, the point less its list's centroid, after a rotation.
    """

    projection: Projection  # from (n, d) vectors to (n, D) points, D at most LOCAL_BITS
    network: QuantizerNetwork  # chooses the lists, and holds their centroids
    rotation: Floats  # (D, LOCAL_BITS), random, and the same for all lists
    filed: int  # how many lists hold each item

    @cached_property
    def thresholds(self) -> Floats:
        """(lists, LOCAL_BITS) rotated centroids. Comparing a rotated point with one gives a local code."""
        return self.network.centroids @ self.rotation

    @cached_property
    def _list_chooser(self) -> ListCells | QuantizerNetwork:
        return list_chooser(self.network, self.filed)

    def entries(self, vectors: Array, rows: Array) -> Array:
        """The list entries of (n, d) vectors, whose (n,) `rows` count from the start of their segment.

        Returns (n * filed, FIELDS + 1) uint32, item by item. The columns are those of `surrogate.lists`: the
        local code, the distance from the centroid, the row, and last the list that the entry belongs in.
        """
        points, discarded = self.projection.decompose(vectors)
        chosen = self._list_chooser.best_lists(points, self.filed)
        rotated = points @ self.rotation
        entries = np.empty((*chosen.shape, FIELDS + 1), np.uint32)
        for rank, lists in enumerate(chosen.T):
            code = np.packbits(rotated > self.thresholds[lists], axis=1, bitorder="little")
            residuals = points - self.network.centroids[lists]
            radii = np.sqrt(np.einsum("ij,ij->i", residuals, residuals) + discarded)
            entries[:, rank, :CODE_WORDS] = code.view("<u4")
            entries[:, rank, RADIUS] = radii.view(np.uint32)
            entries[:, rank, ROW] = rows
            entries[:, rank, LIST] = lists
        return entries.reshape(-1, FIELDS + 1)

    def arrays(self) -> dict[str, Array]:
        """All but the network, which has arrays of its own. The rotation is stored as `neurons`."""
        return self.projection.arrays() | {"neurons": self.rotation, "filed": np.array([self.filed])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], network: QuantizerNetwork) -> Self:
        """The inverse of `arrays`."""
        return cls(Projection.from_arrays(arrays), network, arrays["neurons"], int(arrays["filed"][0]))


def random_rotation(width: int, rng: np.random.Generator) -> Floats:
    """(width, LOCAL_BITS) unit columns: as many random rotations, side by side, as a local code needs.

    Nothing is fitted. Reading an angle from a Hamming distance needs directions that are spread evenly.
    """
    directions = orthogonal_blocks(width, LOCAL_BITS, rng)
    unit: Floats = directions / np.linalg.norm(directions, axis=0)
    return unit
