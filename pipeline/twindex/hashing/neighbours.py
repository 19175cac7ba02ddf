"""Which items of a sample count as neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twindex.numerics import Array, Floats

_RADIUS_QUERIES = 1000


def squared_distances(left: Array, right: Array) -> Array:
    """(n, m) squared L2 distances between (n, d) and (m, d) rows.

    They come from a matrix product, which loses precision unless the rows are centred.
    """
    squares: Array = (-2 * left) @ right.T
    squares += np.einsum("ij,ij->i", left, left)[:, None]
    squares += np.einsum("ij,ij->i", right, right)
    np.maximum(squares, 0, out=squares)
    return squares


def within(left: Floats, right: Floats, radius: float) -> Array:
    """(n, m) booleans: which of the (n, d) and (m, d) rows lie within `radius` of each other.

    Quicker than comparing `squared_distances`, as it makes fewer passes over the pairs.
    """
    products = left @ np.ascontiguousarray(right.T)
    products -= np.einsum("ij,ij->i", right, right) / 2
    inside: Array = products >= ((np.einsum("ij,ij->i", left, left) - radius**2) / 2)[:, None]
    return inside


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Which points should get similar codes: those of one class or, without classes, within `radius`."""

    points: Floats  # (n, k)
    classes: Array | None  # (n,)
    wanted: int = 50  # the paper's C: about how many neighbours a point has, without classes

    @property
    def rank(self) -> int:
        """C: `wanted`, but lowered in a small sample so that most pairs are not neighbours."""
        return max(1, min(self.wanted, len(self.points) // 7))

    @cached_property
    def radius(self) -> float:
        """The mean distance from a point to its C-th nearest other point (TH of Eq. 10)."""
        rank = min(self.rank, len(self.points) - 1)
        squares = squared_distances(self.points[:_RADIUS_QUERIES], self.points)
        return float(np.sqrt(np.partition(squares, rank, axis=1)[:, rank]).mean())

    def between(self, left: Array, right: Array) -> Array:
        """(len(left), len(right)) booleans: which of these rows are neighbours."""
        if self.classes is None:
            return within(self.points[left], self.points[right], self.radius)
        same: Array = self.classes[left, None] == self.classes[right]
        return same

    def partners(self, rows: Array, rng: np.random.Generator) -> Array:
        """A random neighbour of each row, which may be the row itself."""
        members, starts, stops = self._adjacency
        found: Array = members[rng.integers(starts[rows], stops[rows])]
        return found

    @cached_property
    def degrees(self) -> Array:
        """(n,) how many neighbours each point has, itself included."""
        _, starts, stops = self._adjacency
        return np.asarray(stops - starts)

    @cached_property
    def _adjacency(self) -> tuple[Array, Array, Array]:
        """(members, starts, stops): the neighbours of point i are `members[starts[i] : stops[i]]`."""
        if self.classes is not None:
            members = np.argsort(self.classes, kind="stable")
            ordered = self.classes[members]
            return members, ordered.searchsorted(self.classes), ordered.searchsorted(self.classes, "right")
        rows = np.arange(len(self.points))
        near = np.vstack([self.between(part, rows) for part in np.array_split(rows, len(rows) // 256 + 1)])
        np.fill_diagonal(near, True)
        counts = near.sum(axis=1)
        return np.flatnonzero(near) % len(rows), counts.cumsum() - counts, counts.cumsum()
