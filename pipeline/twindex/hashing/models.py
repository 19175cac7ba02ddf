"""Fitted hashers. Each bit is a neuron that fires when its input reaches its threshold (Eq. 8)."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import ArrayLike

from twindex.errors import InputError
from twindex.hashing.checks import as_vectors, check_finite
from twindex.hashing.neighbours import squared_distances
from twindex.numerics import Array, Codes
from twindex.numerics.projection import Projection

Notes = dict[str, float]

_BATCH_VALUES = 1 << 20
_FEWEST_BATCH_ROWS = 64


@dataclass(frozen=True, eq=False, repr=False)
class Hasher(ABC):
    """Turns vectors into binary codes. `fit` and `load` make one.

    `notes` records how fitting went, as JSON numbers and booleans: `rows` trained on, whether it was
    `supervised`, and for the twin hasher each stage's validation score and whether the stage was kept.
    """

    space: Projection
    neurons: Array  # (inputs, bits)
    thresholds: Array  # (bits,)
    notes: Notes = field(default_factory=dict, kw_only=True)

    @property
    def bits(self) -> int:
        """The length of a code."""
        return len(self.thresholds)

    def encode(self, vectors: ArrayLike) -> Codes:
        """Encode (n, d) finite vectors of any real type as (n, ceil(bits / 8)) uint8 codes.

        Bit i is bit i % 8 of byte i // 8, as in faiss, and spare bits are 0. A row's code does not depend on
        the other rows.
        """
        rows = as_vectors(vectors)
        if rows.shape[1] != self.space.width:
            raise InputError(
                f"vectors have {rows.shape[1]} dimensions, but the hasher was fitted to {self.space.width}"
            )
        check_finite(rows)
        codes = np.empty((len(rows), (self.bits + 7) // 8), dtype=np.uint8)
        step = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // max(self.space.width, *self.neurons.shape))
        for start in range(0, len(rows), step):
            # The points are float64. In float32, rounding would vary enough with the batch and with BLAS
            # threads to flip bits.
            fired = self._inputs(self.space.project_float64(rows[start : start + step])) >= self.thresholds
            codes[start : start + step] = np.packbits(fired, axis=1, bitorder="little")
        return codes

    def arrays(self) -> dict[str, Array]:
        """The whole model as named numeric arrays, for `load`."""
        return self.space.arrays() | {name: getattr(self, name) for name in _array_names(type(self))}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.space.width} dimensions, {self.bits} bits)"

    @abstractmethod
    def _inputs(self, points: Array) -> Array:
        """(n, k) points to the (n, bits) values that meet the thresholds."""


@dataclass(frozen=True, eq=False, repr=False)
class LinearHasher(Hasher):
    """Each bit says on which side of a hyperplane a vector lies."""

    @property
    def weights(self) -> Array:
        """(d, bits) float32: the hyperplanes' unit normals, in the input's own space."""
        return self.neurons if self.space.axes is None else self.space.axes @ self.neurons

    def _inputs(self, points: Array) -> Array:
        inputs: Array = points @ self.neurons
        return inputs


def linear_hasher(space: Projection, neurons: Array, thresholds: Array | None = None) -> LinearHasher:
    """A hasher from (k, bits) weights, which need not have length 1, and (bits,) thresholds or zeros.

    The space's PCA is multiplied into the weights if that makes encoding cheaper.
    """
    lengths = np.maximum(np.linalg.norm(neurons, axis=0), 1e-30)
    neurons = np.ascontiguousarray(neurons / lengths, dtype=np.float32)
    thresholds = np.zeros(len(lengths)) if thresholds is None else thresholds / lengths
    if space.axes is not None and space.width * len(lengths) <= space.axes.size + neurons.size:
        space, neurons = Projection(space.scaling), space.axes @ neurons
    return LinearHasher(space, neurons, thresholds.astype(np.float32))


@dataclass(frozen=True, eq=False, repr=False)
class LayeredHasher(Hasher):
    """The twin hasher with a hidden layer. A neuron's inputs are the point itself and H squared ReLUs."""

    layer: Array  # (k, H)
    offsets: Array  # (H,)

    def _inputs(self, points: Array) -> Array:
        hidden = np.square(np.maximum(points @ self.layer + self.offsets, 0))
        inputs: Array = np.hstack([points, hidden]) @ self.neurons
        return inputs


@dataclass(frozen=True, eq=False, repr=False)
class KernelHasher(Hasher):
    """BRE's hasher. A neuron's inputs are exp(-gamma * squared distance) from the point to each anchor."""

    anchors: Array  # (s, k): rows of the training sample, as points of the space
    gamma: Array  # (1,)

    def _inputs(self, points: Array) -> Array:
        inputs: Array = np.exp(-self.gamma * squared_distances(points, self.anchors)) @ self.neurons
        return inputs


@dataclass(frozen=True, eq=False, repr=False)
class SpectralHasher(Hasher):
    """Spectral hashing's hasher. Each bit is the sign of a cosine wave along one principal axis."""

    phases: Array  # (bits,)

    def _inputs(self, points: Array) -> Array:
        inputs: Array = np.cos(points @ self.neurons + self.phases)
        return inputs


_KINDS: tuple[type[Hasher], ...] = (LinearHasher, LayeredHasher, KernelHasher, SpectralHasher)


def from_arrays(arrays: Mapping[str, Array]) -> Hasher:
    """The inverse of `Hasher.arrays`. The arrays' names tell the kind of hasher."""
    named = {name: np.asarray(arrays[name]) for name in arrays}
    for kind in _KINDS:
        if named.keys() - {"axes"} == {"centre", "scale", *_array_names(kind)}:
            own = (named[name] for name in _array_names(kind))
            return kind(Projection.from_arrays(named), *own)
    raise InputError(f"these arrays are not those of a hasher: {', '.join(sorted(named)) or 'none given'}")


def _array_names(kind: type[Hasher]) -> list[str]:
    return [each.name for each in fields(kind) if each.name not in ("space", "notes")]
