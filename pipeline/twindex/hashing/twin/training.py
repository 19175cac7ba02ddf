"""Weight training, which the paper leaves as future work.

Both items of a pair go through the same network, as in a Siamese network. To make the codes differentiable,
tanh replaces the threshold, and is made steeper as training goes on. The chance that two items are neighbours
is modelled as sigmoid(slope * (y_i . y_j - cut * M)) of these soft codes y, where the cut is learned. Adam
lowers the logistic loss over all pairs of a batch.
"""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.neighbours import Neighbourhood, within
from twindex.numerics import Array, Floats
from twindex.numerics.adam import Adam

_RATE = 0.08
_DECAY = 0.02
_CUT_RATE = 0.01
_WARM_UP_STEPS = 50
_FIRST_SHARPNESS, _LAST_SHARPNESS = 1.5, 6.0
# The slope is this over sqrt(M). It is fixed: a learned slope grows until few pairs give any gradient.
_SLOPE = 2.1
_HIDDEN_GAIN = 2.0
_OFFSET_DEVIATION = 0.5
_TOWARDS, _AWAY = (
    0.25,
    0.17,
)  # augmentation: how far a point moves towards one neighbour, and away from another


@dataclass(frozen=True, eq=False)
class TwinNetwork:
    """M neurons that see both a point x and a hidden layer of H units over it. H may be 0.

    A neuron fires where `x @ direct + gain * relu(x @ layer + offsets)^2 @ mixing - thresholds` is 0 or more.
    """

    direct: Floats  # (k, M)
    thresholds: Floats  # (M,)
    layer: Floats  # (k, H)
    offsets: Floats  # (H,)
    mixing: Floats  # (H, M)

    @property
    def gain(self) -> float:
        """Scales the hidden layer's output, so that one learning rate serves any width."""
        return float(_HIDDEN_GAIN / np.sqrt(max(1, len(self.offsets))))

    def parameters(self) -> list[Floats]:
        """The arrays that training changes, in the order of `gradients`."""
        return [self.direct, self.thresholds, self.layer, self.offsets, self.mixing]

    def forward(self, points: Floats) -> tuple[Array, Array]:
        """The (n, H) hidden units before squaring, and the (n, M) neuron inputs of (n, k) points."""
        ramps = points @ self.layer
        ramps += self.offsets
        np.maximum(ramps, 0, out=ramps)
        inputs = points @ self.direct - self.thresholds
        if ramps.size:
            inputs += np.square(ramps) @ (self.gain * self.mixing)
        return ramps, inputs

    def gradients(self, points: Floats, ramps: Array, errors: Array) -> list[Array]:
        """Backpropagate the (n, M) gradient of the neuron inputs. `ramps` is `forward`'s first result."""
        back = errors @ (2 * self.gain * self.mixing.T)
        back *= ramps
        mixing = self.gain * (np.square(ramps).T @ errors)
        return [points.T @ errors, -errors.sum(axis=0), points.T @ back, back.sum(axis=0), mixing]


def start_network(
    weights: Floats, thresholds: Floats, points: Floats, hidden: int, rng: np.random.Generator
) -> TwinNetwork:
    """A network that fires exactly as these (k, M) neurons do, because its hidden layer has no weight yet.

    Each neuron is rescaled so that its input has a standard deviation of 1 over the (n, k) points.
    """
    deviations = np.maximum((points[:2000] @ weights).std(axis=0), 1e-6)
    return TwinNetwork(
        weights / deviations,
        thresholds / deviations,
        rng.standard_normal((len(weights), hidden), dtype=np.float32),
        _OFFSET_DEVIATION * rng.standard_normal(hidden, dtype=np.float32),
        np.zeros((hidden, len(thresholds)), dtype=np.float32),
    )


def train(
    start: TwinNetwork, near: Neighbourhood, steps: int, batch: int, rng: np.random.Generator
) -> TwinNetwork:
    """A trained copy of `start`, after `steps` Adam steps on `batch` of the neighbourhood's points each."""
    network = TwinNetwork(*(np.array(parameter, order="C") for parameter in start.parameters()))
    cut = np.array([0.5], dtype=np.float32)
    optimiser, cut_optimiser = Adam(network.parameters()), Adam([cut])
    for step in range(steps):
        done = step / steps
        sharpness = _FIRST_SHARPNESS * (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** done
        points, neighbours = _batch(near, min(batch, len(near.points)), rng)
        ramps, inputs = network.forward(points)
        errors, cut_error = pair_gradients(inputs, neighbours, sharpness, float(cut[0]))
        rate = _RATE * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - done)
        optimiser.step(network.gradients(points, ramps, errors), rate)
        for weights in (network.direct, network.layer, network.mixing):
            weights *= 1 - _DECAY * rate
        cut_optimiser.step([np.array([cut_error], dtype=np.float32)], _CUT_RATE * (1 - done))
    return network


def _batch(near: Neighbourhood, size: int, rng: np.random.Generator) -> tuple[Floats, Array]:
    """(n, k) points, and (n, n) booleans that say which are neighbours."""
    if near.classes is not None:
        # Drawn in pairs of one class, or the members of small classes would hardly ever meet.
        rows = rng.choice(len(near.points), size // 2, replace=False)
        rows = np.concatenate([rows, near.partners(rows, rng)])
        return near.points[rows], near.between(rows, rows)
    # Without classes, distance labels any pair of points. So the points can be moved, against overfitting.
    rows = rng.choice(len(near.points), size, replace=False)
    points = near.points[rows]
    towards, away = (near.points[near.partners(rows, rng)] - points for _ in range(2))
    points += _TOWARDS * towards - _AWAY * away
    return points, within(points, points, near.radius)


def pair_gradients(inputs: Array, neighbours: Array, sharpness: float, cut: float) -> tuple[Array, float]:
    """Gradients of a batch's loss with respect to the (n, M) neuron inputs, and to the cut.

    The loss is summed over all distinct pairs. `neighbours` is (n, n) booleans, and `sharpness` multiplies
    the inputs inside tanh.
    """
    bits = inputs.shape[1]
    slope = _SLOPE / bits**0.5
    soft = np.tanh(sharpness * inputs)
    # sigmoid(z) = (1 + tanh(z / 2)) / 2, which cannot overflow. These are twice (chance - truth).
    misses = (soft * (slope / 2)) @ soft.T
    misses -= slope / 2 * cut * bits
    np.tanh(misses, out=misses)
    misses -= 2 * neighbours.view(np.int8) - 1
    np.fill_diagonal(misses, 0)
    errors = (misses @ soft) * (1 - soft * soft) * (slope * sharpness / 2)
    return errors, -slope * bits / 4 * float(misses.sum())
