"""The genetic algorithm that picks M of the J neurons (section 3.2).

A chromosome is a permutation of 0 to J - 1, and neuron j is in the code when gene j is below M. So neither
crossover nor mutation can change the code's length.
"""

from dataclasses import dataclass, replace

import numpy as np

from twindex.hashing.twin.arena import Arena, split_steps
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array
from twindex.numerics.team import Map


@dataclass(frozen=True, eq=False)
class Island:
    """One population and its next job."""

    chromosomes: Array  # (population, J)
    thresholds: Array  # (J,)
    bits: int
    generations: int = 0
    seed: int = 0

    def choice(self, chromosome: Array) -> Choice:
        """The code that a chromosome stands for."""
        return Choice(np.flatnonzero(chromosome < self.bits), self.thresholds)


def select_neurons(
    arena: Arena, spread: Map, start: Choice, generations: int, rng: np.random.Generator
) -> Choice:
    """The fittest neurons found under the thresholds of `start`, which is one chromosome of each island."""
    settings = arena.settings
    islands = [_new_island(start, settings.chromosomes, rng) for _ in range(settings.islands)]
    for share in split_steps(generations, settings.rounds):
        jobs = [replace(island, generations=share, seed=int(rng.integers(2**63))) for island in islands]
        results = spread(evolve_island, jobs)
        leader, _ = max(results, key=lambda result: result[1])
        best = leader.chromosomes[0]
        islands = [
            island
            if island is leader
            else replace(island, chromosomes=np.vstack([island.chromosomes[:-1], best]))
            for island, _ in results
        ]
    return leader.choice(best)


def evolve_island(arena: Arena, island: Island) -> tuple[Island, float]:
    """The island some generations later, fittest chromosome first, and that one's fitness."""
    settings, rng = arena.settings, np.random.default_rng(island.seed)
    chromosomes = island.chromosomes.copy()
    fitness = np.array([arena.fitness(island.choice(chromosome)) for chromosome in chromosomes])
    for _ in range(island.generations):
        mother, father = chromosomes[roulette(fitness, rng)]
        children = [mother, father]
        if rng.random() < settings.crossover:
            start, stop = sorted(rng.integers(len(mother) + 1, size=2))
            children = [crossover(mother, father, start, stop), crossover(father, mother, start, stop)]
        for weakest, child in zip(np.argsort(fitness, kind="stable")[:2], children, strict=True):
            chromosomes[weakest] = mutate(child, settings.mutation, rng)
            fitness[weakest] = arena.fitness(island.choice(chromosomes[weakest]))
    order = np.argsort(-fitness, kind="stable")
    return replace(island, chromosomes=chromosomes[order]), float(fitness.max())


def roulette(fitness: Array, rng: np.random.Generator) -> Array:
    """Two parents, drawn in proportion to their lead over the weakest: raw fitnesses differ too little."""
    wheel = np.cumsum(fitness - fitness.min() + 1e-12)
    parents: Array = np.searchsorted(wheel, rng.random(2) * wheel[-1])
    return parents


def crossover(kept: Array, other: Array, start: int, stop: int) -> Array:
    """Order-1 crossover: a stretch of one parent, then the missing genes in the other's order from `stop`."""
    missing = np.ones(len(kept), dtype=bool)
    missing[kept[start:stop]] = False
    turned = np.concatenate([other[stop:], other[:stop]])
    rest = turned[missing[turned]]
    tail = len(kept) - stop
    return np.concatenate([rest[tail:], kept[start:stop], rest[:tail]])


def mutate(chromosome: Array, rate: float, rng: np.random.Generator) -> Array:
    """A copy in which each gene, with probability `rate`, has swapped places with another."""
    swaps = rng.binomial(len(chromosome) // 2, rate)
    left, right = rng.permutation(len(chromosome))[: 2 * swaps].reshape(2, swaps)
    child = chromosome.copy()
    child[left], child[right] = chromosome[right], chromosome[left]
    return child


def _new_island(start: Choice, population: int, rng: np.random.Generator) -> Island:
    neurons = len(start.thresholds)
    chromosomes = np.array([rng.permutation(neurons) for _ in range(population)])
    unused = np.setdiff1d(np.arange(neurons), start.neurons)
    chromosomes[0, np.concatenate([rng.permutation(start.neurons), rng.permutation(unused)])] = range(neurons)
    return Island(chromosomes, start.thresholds, len(start.neurons))
