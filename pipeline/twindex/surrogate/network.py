"""The coarse quantizer: the trained network, from its input as far as its bottleneck."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats

# A tile of scores should still be in cache when it is searched, yet have rows enough for a fast product.
_TILE_VALUES = 1 << 19
_TILE_ROWS = (64, 2048)
_MOST_PASSES = 256


@dataclass(frozen=True, eq=False)
class QuantizerNetwork:
    """Gives a point x one score for each IVF list, along a linear path and an optional hidden path:

    scores = x @ weights + sigmoid(x @ hidden_weights + hidden_bias) @ hidden_out + bias

    Items are stored in their highest-scoring lists, and queries probe theirs. k-means is the special case of
    `nearest`. The layers beyond the bottleneck only shape these weights in training, and are not kept.
    """

    centroids: Floats  # (lists, D); local codes are taken from these
    weights: Floats  # (D, lists)
    bias: Floats  # (lists,)
    hidden_weights: Floats  # (D, H); H is 0 without a hidden path
    hidden_bias: Floats  # (H,)
    hidden_out: Floats  # (H, lists)
    competitive: bool = True  # the bottleneck is squashed by one softmax, else by a sigmoid for each neuron

    @classmethod
    def affine(cls, centroids: Floats, weights: Floats, bias: Floats) -> Self:
        """A network with the linear path alone, from (lists, D), (D, lists) and (lists,) arrays."""
        list_count, width = centroids.shape
        return cls(
            centroids,
            np.ascontiguousarray(weights, dtype=np.float32),
            np.ascontiguousarray(bias, dtype=np.float32),
            np.zeros((width, 0), np.float32),
            np.zeros(0, np.float32),
            np.zeros((0, list_count), np.float32),
        )

    @classmethod
    def nearest(cls, centroids: Floats, sharpness: float = 1.0) -> Self:
        """The network that orders lists by their centroids' distance: sharpness * (x.c - |c|^2 / 2)."""
        halves = np.einsum("ij,ij->i", centroids, centroids) / 2
        return cls.affine(centroids, sharpness * centroids.T, -sharpness * halves)

    @property
    def list_count(self) -> int:
        return len(self.bias)

    @property
    def linear(self) -> tuple[Floats, Floats] | None:
        """The (D, lists) weights and (lists,) bias, if there is no hidden path."""
        return None if len(self.hidden_bias) else (self.weights, self.bias)

    def scores(self, points: Floats) -> Floats:
        """(n, D) points to (n, lists) scores: the bottleneck before it is squashed. Higher is better."""
        scores: Floats = self.inputs(points) @ self.stacked
        return scores

    def activations(self, points: Floats) -> Floats:
        """(n, D) points to the bottleneck's (n, lists) outputs, from 0 to 1, which rise with the scores."""
        scores = self.scores(points)
        return softmax(scores) if self.competitive else sigmoid(scores)

    def best_lists(self, points: Floats, count: int) -> Array:
        """(n, min(count, lists)) int32 lists of each point, highest score first, ties to the lower list."""
        chosen = np.empty((len(points), min(count, self.list_count)), np.int32)
        rows = int(np.clip(_TILE_VALUES // self.list_count, *_TILE_ROWS))
        tile = np.empty((min(rows, len(points)), self.list_count), np.float32)
        for start in range(0, len(points), rows):
            inputs = self.inputs(points[start : start + rows])
            scores = np.matmul(inputs, self.stacked, out=tile[: len(inputs)])
            chosen[start : start + rows] = highest(scores, chosen.shape[1])
        return chosen

    def arrays(self) -> dict[str, Array]:
        """Numeric arrays, none of them empty, from which `from_arrays` rebuilds the network."""
        arrays: dict[str, Array] = {"centres": self.centroids, "weights": self.weights, "bias": self.bias}
        if self.linear is None:
            arrays["hidden_weights"] = self.hidden_weights
            arrays["hidden_bias"] = self.hidden_bias
            arrays["hidden_out"] = self.hidden_out
        arrays["competitive"] = np.array([self.competitive], np.uint8)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The inverse of `arrays`."""
        list_count, width = arrays["centres"].shape
        return cls(
            arrays["centres"],
            arrays["weights"],
            arrays["bias"],
            arrays.get("hidden_weights", np.zeros((width, 0), np.float32)),
            arrays.get("hidden_bias", np.zeros(0, np.float32)),
            arrays.get("hidden_out", np.zeros((0, list_count), np.float32)),
            bool(arrays["competitive"][0]),
        )

    @cached_property
    def stacked(self) -> Floats:
        """Both paths and the bias as one matrix, so that the wide output is written only once."""
        return np.vstack([self.weights, self.hidden_out, self.bias], dtype=np.float32)

    def inputs(self, points: Floats) -> Floats:
        """(n, D + H + 1) rows for `stacked` to multiply: each point, the hidden layer's outputs, and a 1."""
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
    """(n, count) columns of each row's highest values, in order, ties to the lower. Overwrites `values`."""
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
