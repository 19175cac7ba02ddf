"""The Adam optimiser (Kingma and Ba, 2015)."""

from collections.abc import Sequence

import numpy as np

from twindex.numerics import Array

_MOMENTUM = 0.9
_MEMORY = 0.999


class Adam:
    """Updates the given arrays in place."""

    def __init__(self, parameters: Sequence[Array]) -> None:
        self._parameters = parameters
        self._means = [np.zeros_like(parameter) for parameter in parameters]
        self._squares = [np.zeros_like(parameter) for parameter in parameters]
        self._steps = 0

    def step(self, gradients: Sequence[Array], rate: float) -> None:
        """Move each parameter against its gradient, by about `rate` at most."""
        self._steps += 1
        rate *= (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for parameter, gradient, mean, square in zip(
            self._parameters, gradients, self._means, self._squares, strict=True
        ):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient * gradient - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-10)
