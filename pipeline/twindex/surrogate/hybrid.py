"""The whole hybrid network, with its loss and gradients (Jin, Wang and Gedeon, 2000, Fig. 2).

    point ─┬─ hidden ─┬─ bottleneck ─┬─ hidden ─ reconstruction
           └──────────┘              └─ classifier

Only the neurons of nearby clusters can respond to a point. So points come in groups from one cluster, a group
meets those neurons alone, and the cost of a point does not grow with the number of lists.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from twindex.numerics import Array
from twindex.surrogate.network import sigmoid, softmax

HEAD_WEIGHT = 0.1
"""Of each head's loss, beside the loss on the neighbours' clusters."""


class Weights(NamedTuple):
    """All parameters, for points of D dimensions, H hidden units and R units in the decoder."""

    hidden: Array  # (D, H)
    hidden_bias: Array  # (H,)
    inward: Array  # (lists, D + H + 1): into the bottleneck from the point, the hidden layer and a bias
    outward: Array  # (lists, R + classes): from each bottleneck neuron to the decoder and the classifier
    outward_bias: Array  # (R + classes,)
    decoder: Array  # (R, D)
    decoder_bias: Array  # (D,)


class MiniBatch(NamedTuple):
    """G groups of m points. Each group is from one cluster, and is scored for L nearby lists only."""

    points: Array  # (G, m, D)
    lists: Array  # (G, L)
    targets: Array  # (G, m, L): the share of each point's neighbours in each of those lists
    priors: Array  # (G, L): added to the scores in the loss on the targets only
    classes: Array  # (G, m); -1 has no class


class Losses(NamedTuple):
    """Means over the points."""

    neighbours: float  # cross-entropy
    reconstruction: float  # half the squared error (Eq. 1)
    classifier: float  # cross-entropy

    @property
    def total(self) -> float:
        return self.neighbours + HEAD_WEIGHT * (self.reconstruction + self.classifier)


def encoder_inputs(weights: Weights, points: Array) -> Array:
    """(n, D + H + 1): what the bottleneck sees of (n, D) points."""
    hidden = sigmoid(points @ weights.hidden + weights.hidden_bias)
    return np.hstack([points, hidden, np.ones_like(points[:, :1])])


def backpropagate(weights: Weights, batch: MiniBatch) -> tuple[Losses, Weights]:
    """One forward and backward pass: the losses, and the gradient of their total, shaped like `weights`."""
    groups, size, width = batch.points.shape
    count, units = groups * size, len(weights.decoder)
    points, classes = batch.points.reshape(count, width), batch.classes.ravel()
    inward, outward = weights.inward.take(batch.lists, axis=0), weights.outward.take(batch.lists, axis=0)

    inputs = encoder_inputs(weights, points)
    grouped = inputs.reshape(groups, size, -1)
    scores = grouped @ inward.mT
    activations = softmax(scores)
    guesses = softmax(scores + batch.priors[:, None])
    heads = (activations @ outward).reshape(count, -1) + weights.outward_bias
    decoded = sigmoid(heads[:, :units])
    errors = decoded @ weights.decoder + weights.decoder_bias - points
    beliefs = softmax(heads[:, units:])
    known = np.flatnonzero(classes >= 0)
    losses = Losses(
        -float(np.vdot(batch.targets, np.log(guesses))) / count,
        float(np.vdot(errors, errors)) / 2 / count,
        -float(np.log(beliefs[known, classes[known]]).sum()) / count,
    )

    errors *= HEAD_WEIGHT / count
    beliefs[known, classes[known]] -= 1
    beliefs[classes < 0] = 0
    at_heads = np.hstack(
        [errors @ weights.decoder.T * decoded * (1 - decoded), beliefs * (HEAD_WEIGHT / count)]
    )
    grouped_heads = at_heads.reshape(groups, size, -1)
    at_activations = grouped_heads @ outward.mT
    at_scores = activations * (at_activations - np.vecdot(activations, at_activations)[..., None])
    at_scores += (guesses * batch.targets.sum(axis=2, keepdims=True) - batch.targets) / count
    hidden = inputs[:, width:-1]
    at_hidden = (at_scores @ inward[..., width:-1]).reshape(count, -1) * hidden * (1 - hidden)
    return losses, Weights(
        points.T @ at_hidden,
        at_hidden.sum(axis=0),
        _sum_by_list(at_scores.mT @ grouped, batch.lists, len(weights.inward)),
        _sum_by_list(activations.mT @ grouped_heads, batch.lists, len(weights.inward)),
        at_heads.sum(axis=0),
        decoded.T @ errors,
        errors.sum(axis=0),
    )


def _sum_by_list(rows: Array, lists: Array, count: int) -> Array:
    """(G, L, width) rows added up into (count, width) by their (G, L) lists."""
    ones = np.ones(lists.size, rows.dtype)
    owned = sparse.csc_array((ones, lists.ravel(), np.arange(lists.size + 1)), shape=(count, lists.size))
    sums: Array = owned @ rows.reshape(lists.size, -1)
    return sums
