"""The genetic algorithm (GA) that selects M of the J neurons in the pool (section 3.2).

A chromosome is a permutation of 0 to J - 1, and neuron j is in the code when gene j is below M. So neither
crossover nor mutation can change the code's length.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from twindex.hashing.twin.fitness import Fitness
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array


@dataclass(frozen=True, eq=False)
class Population:
    """The chromosomes of one `Island`."""

    chromosomes: Array  # (population, J), fittest first once it has evolved
    thresholds: Array  # (J,) int8, which the GA leaves as they are
    bits: int  # M
    top_fitness: float = -np.inf

    @classmethod
    def draw(cls, fitness: Fitness, start: Choice, rng: np.random.Generator) -> Self:
        """Random chromosomes, of which the first selects the same neurons as `start`."""
        neurons = len(start.thresholds)
        chromosomes = np.array([rng.permutation(neurons) for _ in range(fitness.settings.chromosomes)])
        unused = np.setdiff1d(np.arange(neurons), start.neurons)
        selected_first = np.concatenate([rng.permutation(start.neurons), rng.permutation(unused)])
        chromosomes[0, selected_first] = range(neurons)
        return cls(chromosomes, start.thresholds, len(start.neurons))

    def evolve(self, fitness: Fitness, steps: int, rng: np.random.Generator) -> Self:
        """In each of `steps` generations, two children of two parents replace the two weakest chromosomes."""
        settings = fitness.settings
        chromosomes = self.chromosomes.copy()
        scores = np.array([fitness.score(self._choice(chromosome)) for chromosome in chromosomes])
        for _ in range(steps):
            mother, father = chromosomes[roulette(scores, rng)]
            children = [mother, father]
            if rng.random() < settings.crossover:
                start, stop = sorted(rng.integers(len(mother) + 1, size=2))
                children = [crossover(mother, father, start, stop), crossover(father, mother, start, stop)]
            for weakest, child in zip(np.argsort(scores, kind="stable")[:2], children, strict=True):
                chromosomes[weakest] = mutate(child, settings.mutation, rng)
                scores[weakest] = fitness.score(self._choice(chromosomes[weakest]))
        order = np.argsort(-scores, kind="stable")
        return replace(self, chromosomes=chromosomes[order], top_fitness=float(scores.max()))

    def receive(self, leader: Self) -> Self:
        """The population, with the leader's fittest chromosome in place of its own weakest."""
        return replace(self, chromosomes=np.vstack([self.chromosomes[:-1], leader.chromosomes[0]]))

    def best_choice(self, fitness: Fitness) -> Choice:
        """The neurons that the fittest chromosome selects."""
        return self._choice(self.chromosomes[0])

    def _choice(self, chromosome: Array) -> Choice:
        return Choice(np.flatnonzero(chromosome < self.bits), self.thresholds)


def roulette(fitness: Array, rng: np.random.Generator) -> Array:
    """The indices of two parents, drawn by roulette wheel from the (population,) fitnesses.

    A chromosome's chance is in proportion to its lead over the weakest, as raw fitnesses differ too little.
    """
    wheel = np.cumsum(fitness - fitness.min() + 1e-12)
    parents: Array = np.searchsorted(wheel, rng.random(2) * wheel[-1])
    return parents


def crossover(kept: Array, other: Array, start: int, stop: int) -> Array:
    """Order-1 crossover of two (J,) permutations, whose child is a permutation too.

    The child has `kept[start:stop]` in place. The missing genes follow from `stop`, wrapping round, in the
    order in which `other` has them from `stop`.
    """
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
