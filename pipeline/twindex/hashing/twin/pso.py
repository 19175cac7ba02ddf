"""Particle swarm optimisation (PSO) of the thresholds of all J neurons in the pool (Eq. 6 to 8 and 12).

A particle's position is one threshold for each neuron. Its fitness is that of the code that FAST selects
under those thresholds.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from twindex.hashing.twin.fitness import Fitness
from twindex.hashing.twin.pool import LEVELS_PER_DEVIATION, Choice
from twindex.numerics import Array

_START_JITTER = 0.1 * LEVELS_PER_DEVIATION
# The paper's inertia and acceleration coefficients make a swarm diverge unless its speed is limited.
_TOP_SPEED = 0.15 * LEVELS_PER_DEVIATION


@dataclass(frozen=True, eq=False)
class Swarm:
    """The particles of one `Island`. Positions and velocities are measured in the pool's levels."""

    positions: Array  # (particles, J)
    velocities: Array  # (particles, J)
    bests: Array  # (particles, J): the fittest position that each particle has visited
    best_fitness: Array  # (particles,)

    @classmethod
    def draw(cls, fitness: Fitness, start: Choice, rng: np.random.Generator) -> Self:
        """A swarm whose particles start from 0 to 1 standard deviation away from the sample's centre.

        How far from the centre the hyperplanes should cut depends on the data, so each tries one distance.
        """
        particles, neurons = fitness.settings.particles, len(start.thresholds)
        distances = np.linspace(0, LEVELS_PER_DEVIATION, particles)[:, None]
        positions = rng.normal(distances * rng.choice([-1, 1], (particles, neurons)), _START_JITTER)
        positions[0] = 0  # so that the result is never less fit than FAST alone
        velocities = rng.uniform(-_TOP_SPEED, _TOP_SPEED, positions.shape)
        return cls(positions, velocities, positions, np.full(particles, -np.inf))

    @property
    def top_fitness(self) -> float:
        """The fitness of the best position that any particle has visited."""
        return float(self.best_fitness.max())

    def evolve(self, fitness: Fitness, steps: int, rng: np.random.Generator) -> Self:
        """Score every particle and pull it towards its own best position and the swarm's, `steps` times."""
        settings = fitness.settings
        positions, velocities = self.positions, self.velocities
        bests, best_fitness = self.bests, self.best_fitness
        for _ in range(steps):
            scores = np.array([fitness.score(_choice_at(position, fitness)) for position in positions])
            bests = np.where((scores > best_fitness)[:, None], positions, bests)
            best_fitness = np.maximum(scores, best_fitness)
            own, social = rng.random((2, *positions.shape))
            velocities = np.clip(
                settings.inertia * velocities
                + settings.c1 * own * (bests - positions)
                + settings.c2 * social * (bests[best_fitness.argmax()] - positions),
                -_TOP_SPEED,
                _TOP_SPEED,
            )
            positions = np.clip(positions + velocities, -127, 127)
        return type(self)(positions, velocities, bests, best_fitness)

    def receive(self, leader: Self) -> Self:
        """The swarm, with the leader's best position as the best of its own weakest particle."""
        bests, best_fitness = self.bests.copy(), self.best_fitness.copy()
        weakest, fittest = best_fitness.argmin(), leader.best_fitness.argmax()
        bests[weakest], best_fitness[weakest] = leader.bests[fittest], leader.best_fitness[fittest]
        return replace(self, bests=bests, best_fitness=best_fitness)

    def best_choice(self, fitness: Fitness) -> Choice:
        """The fittest thresholds found, with the neurons that FAST selects under them."""
        return _choice_at(self.bests[self.best_fitness.argmax()], fitness)


def _choice_at(position: Array, fitness: Fitness) -> Choice:
    return fitness.fast.choose(np.rint(position).astype(np.int8))
