"""The trained network from its input to its bottleneck: all that filing and probing need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats

# A tile of strengths should still be in cache when it is searched, yet have rows enough for a fast product.
_TILE_VALUES = 1 << 19
_TILE_ROWS = (64, 2048)
_MOST_PASSES = 256


@dataclass(frozen=True, eq=False)
class Network:
    """Maps a point x to one strength for each table bit, along a linear path and a hidden path:

    strengths = x @ weights + sigmoid(x @ hidden_weights + hidden_bias) @ hidden_out + bias

    The two heads only shape these weights during training, and are not kept.
    """

    centres: Floats  # (bits, D): the centre of each table bit's cluster
    weights: Floats  # (D, bits)
    bias: Floats  # (bits,)
    hidden_weights: Floats  # (D, H); H is 0 without a hidden path
    hidden_bias: Floats  # (H,)
    hidden_out: Floats  # (H, bits)
    competitive: bool = True  # the bottleneck is squashed by one softmax, else by a sigmoid for each neuron

    @classmethod
    def affine(cls, centres: Floats, weights: Floats, bias: Floats) -> Self:
        """A network with the linear path alone."""
        bits, width = centres.shape
        return cls(
            centres,
            np.ascontiguousarray(weights, dtype=np.float32),
            np.ascontiguousarray(bias, dtype=np.float32),
            np.zeros((width, 0), np.float32),
            np.zeros(0, np.float32),
            np.zeros((0, bits), np.float32),
        )

    @classmethod
    def nearest(cls, centres: Floats, sharpness: float = 1.0) -> Self:
        """The network whose strongest bit is the nearest centre: sharpness * (x.c - |c|^2 / 2)."""
        halves = np.einsum("ij,ij->i", centres, centres) / 2
        return cls.affine(centres, sharpness * centres.T, -sharpness * halves)

    @property
    def bits(self) -> int:
        return len(self.bias)

    @property
    def linear(self) -> tuple[Floats, Floats] | None:
        """The (D, bits) weights and (bits,) bias, when the strengths are that affine map and no more."""
        return None if len(self.hidden_bias) else (self.weights, self.bias)

    def strengths(self, points: Floats) -> Floats:
        """(n, D) to (n, bits): the bottleneck before it is squashed. Higher is stronger."""
        strengths: Floats = self.inputs(points) @ self.stacked
        return strengths

    def activations(self, points: Floats) -> Floats:
        """(n, D) to (n, bits): the bottleneck's outputs, from 0 to 1, in the order of the strengths."""
        strengths = self.strengths(points)
        return softmax(strengths) if self.competitive else sigmoid(strengths)

    def strongest(self, points: Floats, count: int) -> Array:
        """(n, min(count, bits)) int32 table bits of each point, strongest first, ties to the lower bit."""
        chosen = np.empty((len(points), min(count, self.bits)), np.int32)
        rows = int(np.clip(_TILE_VALUES // self.bits, *_TILE_ROWS))
        tile = np.empty((min(rows, len(points)), self.bits), np.float32)
        for start in range(0, len(points), rows):
            inputs = self.inputs(points[start : start + rows])
            strengths = np.matmul(inputs, self.stacked, out=tile[: len(inputs)])
            chosen[start : start + rows] = highest(strengths, chosen.shape[1])
        return chosen

    def arrays(self) -> dict[str, Array]:
        """Numeric arrays, none of them empty, from which `from_arrays` rebuilds the network."""
        arrays: dict[str, Array] = {"centres": self.centres, "weights": self.weights, "bias": self.bias}
        if self.linear is None:
            arrays["hidden_weights"] = self.hidden_weights
            arrays["hidden_bias"] = self.hidden_bias
            arrays["hidden_out"] = self.hidden_out
        arrays["competitive"] = np.array([self.competitive], np.uint8)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        bits, width = arrays["centres"].shape
        return cls(
            arrays["centres"],
            arrays["weights"],
            arrays["bias"],
            arrays.get("hidden_weights", np.zeros((width, 0), np.float32)),
            arrays.get("hidden_bias", np.zeros(0, np.float32)),
            arrays.get("hidden_out", np.zeros((0, bits), np.float32)),
            bool(arrays["competitive"][0]),
        )

    @cached_property
    def stacked(self) -> Floats:
        """Both paths and the bias as one matrix, so that the wide output is written only once."""
        return np.vstack([self.weights, self.hidden_out, self.bias], dtype=np.float32)

    def inputs(self, points: Floats) -> Floats:
        """What `stacked` multiplies: the points, the hidden layer's outputs, and a 1."""
        width = len(self.weights)
        inputs = np.empty((len(points), len(self.stacked)), np.float32)
        inputs[:, :width] = points
        if self.linear is None:
            inputs[:, width:-1] = sigmoid(inputs[:, :width] @ self.hidden_weights + self.hidden_bias)
        inputs[:, -1] = 1
        return inputs


def sigmoid(values: Array) -> Array:
    """1 / (1 + exp(-x)), the paper's Eq. 5. The floor keeps exp from overflowing."""
    squashed: Array = 1 / (1 + np.exp(-np.maximum(values, -60)))
    return squashed


def softmax(values: Array) -> Array:
    """Each row as shares that sum to 1. The floor keeps out denormal numbers, which are slow."""
    shares: Array = values - values.max(axis=-1, keepdims=True)
    np.exp(np.maximum(shares, -60, out=shares), out=shares)
    shares /= shares.sum(axis=-1, keepdims=True)
    return shares


def highest(values: Floats, count: int) -> Array:
    """(n, count) columns of each row's highest values, in order, ties to the lower. Spoils `values`."""
    if count == 1:
        best: Array = values.argmax(axis=1, keepdims=True)
        return best
    if count > _MOST_PASSES:
        return np.argsort(-values, axis=1, kind="stable")[:, :count]
    # argmax is vectorised and takes the first of equals; one pass is far cheaper than a partition.
    rows, chosen = np.arange(len(values)), np.empty((len(values), count), np.intp)
    for place in range(count):
        chosen[:, place] = best = values.argmax(axis=1)
        values[rows, best] = -np.inf
    return chosen
