"""Fine-tune the hybrid network from the k-means solution, towards the clusters of each item's neighbours."""

from dataclasses import dataclass, replace

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.adam import Adam
from twindex.surrogate.clusters import Clusters, members, nearest_nearby
from twindex.surrogate.hybrid import Losses, MiniBatch, Weights, backpropagate, encoder_inputs
from twindex.surrogate.neighbours import find_neighbours
from twindex.surrogate.network import QuantizerNetwork

_HIDDEN_UNITS = 16
_DECODER_UNITS = 32
_GAP = 3.0  # from a typical point's highest score down to its fourth

_ANCHORS_PER_LIST = 48
_NEIGHBOURS = 4
_PROBES = 8  # clusters searched for an anchor's neighbours
_ANCHORS_AT_ONCE = 1 << 18  # each takes up to 2 kB while its neighbours are sought
_BALANCE = 0.5  # how strongly long lists are discouraged

_GROUPS = 64  # in a batch
_GROUP_SIZE = 32
_RESPONDING = 32  # lists that a group is scored for
_RATE = 0.015
_HIDDEN_PATH_SHARE = 0.2  # of the rate; more made the lists no better
_HEAD_RATE = 0.1


@dataclass(frozen=True)
class TrainingExamples:
    """Anchors, which are points whose neighbours have been found, and the lists that each should probe."""

    anchors: Floats  # (a, D)
    assignments: Array  # (a,) their clusters
    targets: Array  # (a, neighbours) the clusters of their neighbours; -1 for none
    classes: Array  # (a,); -1 for none
    priors: Floats  # (lists,) see `MiniBatch`


def start_network(points: Floats, centroids: Floats) -> QuantizerNetwork:
    """The k-means solution as a network, from (n, D) points and (lists, D) centroids.

    Its scores are scaled so that softmax gives a typical point's next few lists a share, and so a gradient.
    """
    scores = np.sort(QuantizerNetwork.nearest(centroids).scores(points[:256]), axis=1)
    gap = float(np.median(scores[:, -1] - scores[:, -min(4, len(centroids))]))
    return QuantizerNetwork.nearest(centroids, _GAP / max(gap, 1e-6))


def make_examples(points: Floats, clusters: Clusters, classes: Array) -> TrainingExamples:
    """Find the neighbours of some of the (n, D) points, whose (n,) classes the classifier will learn."""
    list_count = len(clusters.centroids)
    first = slice(_ANCHORS_PER_LIST * list_count)
    anchors, assignments = points[first], clusters.assignments[first]
    probes = nearest_nearby(anchors, replace(clusters, assignments=assignments), min(_PROBES, list_count))
    spans = (slice(at, at + _ANCHORS_AT_ONCE) for at in range(0, len(anchors), _ANCHORS_AT_ONCE))
    neighbours = np.concatenate(
        [find_neighbours(points, clusters, anchors[span], probes[span], _NEIGHBOURS + 1) for span in spans]
    )[:, 1:]
    targets = np.where(neighbours < 0, -1, clusters.assignments[neighbours])
    # Neighbours crowd into dense clusters. Left alone, the scores would learn that and swell those lists;
    # the priors account for it instead, and overdo it a little, which evens the lists out.
    wanted = np.bincount(targets[targets >= 0], minlength=list_count) / _NEIGHBOURS
    held = np.bincount(assignments, minlength=list_count)
    sizes = np.bincount(clusters.assignments, minlength=list_count)
    priors = np.log((wanted + 4) / (held + 4)) + (1 + _BALANCE) * np.log(sizes + 4)
    return TrainingExamples(anchors, assignments, targets, classes[: len(anchors)], priors.astype(np.float32))


def fine_tune(
    start: QuantizerNetwork, nearby: Array, examples: TrainingExamples, steps: int, rng: np.random.Generator
) -> tuple[Weights, list[Losses]]:
    """Train from `start` for `steps` steps of Adam. Returns the weights, and the losses at each step.

    `nearby` is `Clusters.nearby`: a point is scored only for the lists around its own.
    """
    weights = start_weights(start, max(1, int(examples.classes.max()) + 1), rng)
    width = start.centroids.shape[1]
    spread = np.median(
        np.linalg.norm(examples.anchors[:2048] - start.centroids[examples.assignments[:2048]], axis=1)
    )
    units = np.ones(weights.inward.shape[1], np.float32)
    units[:width], units[width:-1] = 1 / max(spread, 1e-3), _HIDDEN_PATH_SHARE
    # Changing a list's weights must leave the score of its own centroid alone. Measured from the origin,
    # every such change would also act as a large change of bias.
    pivots = encoder_inputs(weights, start.centroids)
    pivots[:, -1] = 0
    move = np.zeros_like(weights.inward)
    encoder = Adam([weights.hidden, weights.hidden_bias, move])
    heads, decoder = Adam(weights[3:5]), Adam(weights[5:])
    lists, history = members(examples.assignments, start.list_count), []
    for step in range(steps):
        losses, gradients = backpropagate(weights, _draw(examples, lists, nearby, rng))
        history.append(losses)
        left = 1 - step / steps
        move[:] = 0
        turned = gradients.inward - gradients.inward[:, -1:] * pivots
        encoder.step([gradients.hidden, gradients.hidden_bias, turned], _RATE * left)
        heads.step(gradients[3:5], _HEAD_RATE * left)
        decoder.step(gradients[5:], _HEAD_RATE / 2 / width**0.5 * left)
        move *= units
        move[:, -1] -= np.vecdot(move, pivots)
        weights.inward[:] += move
    return weights, history


def networks(weights: Weights, centroids: Floats) -> tuple[QuantizerNetwork, QuantizerNetwork]:
    """The two quantizers that tuned weights offer: a linear one, and the whole network.

    In the linear one, which is cheaper to probe, the hidden path's value at each centroid joins the bias.
    """
    width = centroids.shape[1]
    linear, hidden_out, bias = (part.T.copy() for part in np.split(weights.inward, [width, -1], axis=1))
    at_centroids = np.vecdot(encoder_inputs(weights, centroids)[:, width:], weights.inward[:, width:])
    return (
        QuantizerNetwork.affine(centroids, linear, at_centroids),
        QuantizerNetwork(centroids, linear, bias[0], weights.hidden, weights.hidden_bias, hidden_out),
    )


def start_weights(start: QuantizerNetwork, classes: int, rng: np.random.Generator) -> Weights:
    """Weights that give the same scores as `start`: the hidden layer's outgoing weights are all zero."""
    list_count, width = start.centroids.shape
    # The decoder's input starts as a random projection of each centroid, which it only has to invert.
    sketch = start.centroids @ rng.standard_normal((width, _DECODER_UNITS), np.float32)
    return Weights(
        hidden=2 * rng.standard_normal((width, _HIDDEN_UNITS), np.float32),
        hidden_bias=rng.standard_normal(_HIDDEN_UNITS, np.float32),
        inward=np.hstack(
            [start.weights.T, np.zeros((list_count, _HIDDEN_UNITS), np.float32), start.bias[:, None]]
        ),
        outward=np.hstack([sketch, np.zeros((list_count, classes), np.float32)]),
        outward_bias=np.zeros(_DECODER_UNITS + classes, np.float32),
        decoder=np.zeros((_DECODER_UNITS, width), np.float32),
        decoder_bias=np.zeros(width, np.float32),
    )


def _draw(
    examples: TrainingExamples, lists: list[Array], nearby: Array, rng: np.random.Generator
) -> MiniBatch:
    """A mini-batch of anchors from a few clusters, which are chosen in proportion to their size."""
    chosen = rng.choice(examples.assignments, min(_GROUPS, len(lists)))
    places = rng.random((len(chosen), _GROUP_SIZE))
    rows = np.array(
        [
            lists[list_id][(place * len(lists[list_id])).astype(np.intp)]
            for list_id, place in zip(chosen, places, strict=True)
        ]
    )
    responding = nearby[chosen, :_RESPONDING]
    targets = np.zeros((*rows.shape, responding.shape[1]), np.float32)
    for clusters in np.moveaxis(examples.targets[rows], 2, 0):
        targets += clusters[..., None] == responding[:, None]
    return MiniBatch(
        examples.anchors[rows],
        responding,
        targets / _NEIGHBOURS,
        examples.priors[responding],
        examples.classes[rows],
    )
