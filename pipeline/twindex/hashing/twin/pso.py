"""Particle swarm optimisation of all J thresholds (Eq. 6 to 8 and 12)."""

from dataclasses import dataclass, replace

import numpy as np

from twindex.hashing.twin.arena import Arena, split_steps
from twindex.hashing.twin.pool import LEVELS_PER_DEVIATION, Choice
from twindex.numerics import Array
from twindex.numerics.team import Map

_START_JITTER = 0.1 * LEVELS_PER_DEVIATION
# The paper's inertia and pulls make a swarm diverge unless its speed is limited.
_TOP_SPEED = 0.15 * LEVELS_PER_DEVIATION


@dataclass(frozen=True, eq=False)
class Swarm:
    """One island's particles, as (particles, J) arrays in levels, and its next job."""

    positions: Array
    velocities: Array
    bests: Array
    best_fitness: Array  # (particles,)
    steps: int = 0
    seed: int = 0


def tune_thresholds(arena: Arena, spread: Map, steps: int, rng: np.random.Generator) -> Choice:
    """The fittest thresholds found, with the neurons that FAST chooses under them."""
    settings = arena.settings
    swarms = [_new_swarm(settings.particles, len(arena.levels), rng) for _ in range(settings.islands)]
    for share in split_steps(steps, settings.rounds):
        jobs = [replace(swarm, steps=share, seed=int(rng.integers(2**63))) for swarm in swarms]
        swarms = spread(fly_island, jobs)
        leader = max(swarms, key=lambda swarm: swarm.best_fitness.max())
        best, fitness = leader.bests[leader.best_fitness.argmax()], leader.best_fitness.max()
        swarms = [swarm if swarm is leader else _told(swarm, best, fitness) for swarm in swarms]
    return _choice(arena, best)


def fly_island(arena: Arena, swarm: Swarm) -> Swarm:
    """Score and move every particle, `swarm.steps` times."""
    settings, rng = arena.settings, np.random.default_rng(swarm.seed)
    positions, velocities = swarm.positions, swarm.velocities
    bests, best_fitness = swarm.bests, swarm.best_fitness
    for _ in range(swarm.steps):
        fitness = np.array([arena.fitness(_choice(arena, position)) for position in positions])
        bests = np.where((fitness > best_fitness)[:, None], positions, bests)
        best_fitness = np.maximum(fitness, best_fitness)
        own, social = rng.random((2, *positions.shape))
        velocities = np.clip(
            settings.inertia * velocities
            + settings.c1 * own * (bests - positions)
            + settings.c2 * social * (bests[best_fitness.argmax()] - positions),
            -_TOP_SPEED,
            _TOP_SPEED,
        )
        positions = np.clip(positions + velocities, -127, 127)
    return Swarm(positions, velocities, bests, best_fitness)


def _new_swarm(particles: int, neurons: int, rng: np.random.Generator) -> Swarm:
    # How far from the centre the planes should cut depends on the data, so each particle tries one distance.
    distances = np.linspace(0, LEVELS_PER_DEVIATION, particles)[:, None]
    positions = rng.normal(distances * rng.choice([-1, 1], (particles, neurons)), _START_JITTER)
    positions[0] = 0  # so that the result is never less fit than FAST alone
    velocities = rng.uniform(-_TOP_SPEED, _TOP_SPEED, positions.shape)
    return Swarm(positions, velocities, positions, np.full(particles, -np.inf))


def _told(swarm: Swarm, best: Array, fitness: float) -> Swarm:
    """The swarm, with another island's best in place of its weakest memory."""
    bests, best_fitness = swarm.bests.copy(), swarm.best_fitness.copy()
    weakest = best_fitness.argmin()
    bests[weakest], best_fitness[weakest] = best, fitness
    return replace(swarm, bests=bests, best_fitness=best_fitness)


def _choice(arena: Arena, position: Array) -> Choice:
    return arena.fast.choose(np.rint(position).astype(np.int8))
