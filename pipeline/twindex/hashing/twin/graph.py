"""The twin hasher's training as a task graph. With two rounds, and a task for each island in each round:

    prepare ─ fast ─ pso-start ─ pso-round1 ═ pso-round2 ─ pso-judge ─ ga-start ─ ... ─ ga-judge ─ weights
       └───── data ──────────────────┴────────────┴─────────────────────────────────┘

Every name starts with `fitness-`. The large arrays are in two results: that of `prepare`, which only the
single tasks read, and that of `data`, the part which the islands need. All other results are small.

The graph is built before the sample exists, so its shape depends only on the settings. If the sample proves
too small to tune on, `prepare` gives the finished hasher, the tasks between give None, and `weights` passes
the hasher on.
"""

from dataclasses import replace

from twindex.hashing.models import Hasher
from twindex.hashing.task import reproducible
from twindex.hashing.twin import fitting
from twindex.hashing.twin.fitness import Fitness
from twindex.hashing.twin.fitting import BestSoFar, Prepared
from twindex.hashing.twin.ga import Population
from twindex.hashing.twin.islands import Island, IslandSearch, draw_search, leading_island, run_round
from twindex.hashing.twin.pso import Swarm
from twindex.numerics.tasks import Pending, Tasks
from twindex.settings.twin import TwinSettings


def submit_stages(tasks: Tasks, prepared: Pending, settings: TwinSettings) -> Pending:
    """Schedule all that follows `fitting.prepare`, whose result is `prepared`. Yields the fitted hasher."""
    best = tasks.submit("fitness-fast", _choose_by_fast, prepared)
    searches = [stage for stage, wanted in (("pso", settings.pso), ("ga", settings.ga)) if wanted]
    fitness = tasks.submit("fitness-data", _take_fitness, prepared) if searches else None
    for stage in searches:
        search = tasks.submit(f"fitness-{stage}-start", _start_search, prepared, best, stage)
        islands: list[Pending] = []
        for round_index in range(settings.rounds):
            name = f"fitness-{stage}-round{round_index + 1}"
            islands = [
                tasks.submit(name, _run_round, fitness, search, islands, round_index, island_index)
                for island_index in range(settings.islands)
            ]
        best = tasks.submit(f"fitness-{stage}-judge", _judge_search, prepared, best, search, islands, stage)
    return tasks.submit("fitness-weights", _finish, prepared, best)


@reproducible
def _choose_by_fast(prepared: Prepared | Hasher) -> BestSoFar | None:
    return None if isinstance(prepared, Hasher) else fitting.choose_by_fast(prepared)


def _take_fitness(prepared: Prepared | Hasher) -> Fitness | None:
    return None if isinstance(prepared, Hasher) else prepared.fitness


@reproducible
def _start_search(prepared: Prepared | Hasher, best: BestSoFar, stage: str) -> IslandSearch | None:
    if isinstance(prepared, Hasher) or prepared.fitness is None:
        return None
    if stage == "pso":
        return draw_search(Swarm, prepared.fitness, best.choice, prepared.sizes.pso_steps, best.rng)
    return draw_search(Population, prepared.fitness, best.choice, prepared.sizes.generations, best.rng)


@reproducible
def _run_round(
    fitness: Fitness | None, search: IslandSearch, previous: list[Island], round_index: int, island_index: int
) -> Island | None:
    return None if fitness is None else run_round(fitness, search, previous, round_index, island_index)


@reproducible
def _judge_search(
    prepared: Prepared | Hasher, best: BestSoFar, search: IslandSearch, islands: list[Island], stage: str
) -> BestSoFar | None:
    if isinstance(prepared, Hasher) or prepared.fitness is None:
        return None
    found = leading_island(islands).best_choice(prepared.fitness)
    return fitting.judge_choice(prepared, replace(best, rng=search.rng), stage, found)


@reproducible
def _finish(prepared: Prepared | Hasher, best: BestSoFar) -> Hasher:
    return prepared if isinstance(prepared, Hasher) else fitting.finish(prepared, best)
