"""The island model, which lets PSO and the GA run on several workers.

An island is one swarm or one GA population. In each round, every island evolves on its own, as one task.
Between rounds, the best candidate of the leading island migrates to all the others.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from twindex.hashing.twin.fitness import Fitness
from twindex.hashing.twin.pool import Choice


class Island(Protocol):
    """What a swarm and a GA population have in common. No method changes the island."""

    @classmethod
    def draw(cls, fitness: Fitness, start: Choice, rng: np.random.Generator) -> Self:
        """A random island. `start` is the best code of the earlier stages."""

    @property
    def top_fitness(self) -> float:
        """The fitness of the best candidate so far."""

    def evolve(self, fitness: Fitness, steps: int, rng: np.random.Generator) -> Self:
        """The island after that many PSO steps or GA generations."""

    def receive(self, leader: Self) -> Self:
        """The island with the leader's best candidate in place of its own weakest."""

    def best_choice(self, fitness: Fitness) -> Choice:
        """The code that the best candidate stands for."""


@dataclass(frozen=True, eq=False)
class IslandSearch:
    """One run of PSO or of the GA, with every seed drawn beforehand so that tasks may run in any order."""

    first_islands: list[Island]
    steps: list[int]  # for each round; there are fewer rounds than the settings ask for if steps are few
    seeds: list[list[int]]  # for each round, for each island
    rng: np.random.Generator  # where the next stage goes on drawing


def draw_search(
    kind: type[Island], fitness: Fitness, start: Choice, steps: int, rng: np.random.Generator
) -> IslandSearch:
    """Draw the first islands, and divide `steps` among the rounds as evenly as possible."""
    settings = fitness.settings
    islands = [kind.draw(fitness, start, rng) for _ in range(settings.islands)]
    rounds = min(settings.rounds, steps)
    seeds = [[int(rng.integers(2**63)) for _ in islands] for _ in range(rounds)]
    return IslandSearch(islands, [(steps + index) // rounds for index in range(rounds)], seeds, rng)


def run_round(
    fitness: Fitness, search: IslandSearch, previous: list[Island], round_index: int, island_index: int
) -> Island:
    """One island after one round. `previous` holds all islands after the round before, and is empty at 0."""
    if round_index >= len(search.steps):
        return previous[island_index]
    if round_index == 0:
        island = search.first_islands[island_index]
    else:
        island, leader = previous[island_index], leading_island(previous)
        if island is not leader:
            island = island.receive(leader)
    rng = np.random.default_rng(search.seeds[round_index][island_index])
    return island.evolve(fitness, search.steps[round_index], rng)


def leading_island(islands: list[Island]) -> Island:
    """The island with the fittest candidate; of several, the first."""
    return max(islands, key=lambda island: island.top_fitness)
