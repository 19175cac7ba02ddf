"""The twin hasher's stages, in order: pool, FAST, PSO, GA, weight training."""

from dataclasses import dataclass, field, replace

import numpy as np

from twindex.hashing.models import Hasher, LayeredHasher, Notes, linear_hasher
from twindex.hashing.neighbours import Neighbourhood
from twindex.hashing.sample import Sample
from twindex.hashing.space import Space
from twindex.hashing.twin.arena import Arena
from twindex.hashing.twin.fast import Fast, match_pairs, score_table
from twindex.hashing.twin.fitness import Trial, choice_words, draw_trial, fired_words
from twindex.hashing.twin.ga import select_neurons
from twindex.hashing.twin.plan import Plan, make_plan
from twindex.hashing.twin.pool import Choice, Pool, draw_weights, measure_pool
from twindex.hashing.twin.pso import tune_thresholds
from twindex.hashing.twin.training import Network, start_network, train
from twindex.numerics import Array
from twindex.numerics.team import Team
from twindex.settings.twin import TwinSettings

_JUDGE_PARTNERS = 1024


@dataclass
class _Judge:
    """Scores each stage's codes on the held-out rows, and keeps the record."""

    trial: Trial
    bits: int
    guard: bool
    best: float = -1.0
    notes: Notes = field(default_factory=dict)

    def keeps(self, stage: str, words: Array) -> bool:
        score = self.trial.precision(words, self.bits)
        kept = score > self.best or not self.guard
        if kept:
            self.best = score
        self.notes |= {stage: score, f"{stage}_kept": kept}
        return kept


def fit(sample: Sample, bits: int, rng: np.random.Generator, settings: TwinSettings, team: Team) -> Hasher:
    """The twin hasher. Its notes give each stage's average precision on held-out rows, and if it was kept."""
    plan = make_plan(settings, len(sample), bits, sample.classes is not None)
    space, points = sample.narrowed(bits)
    weights = draw_weights(points.shape[1], plan.pool, settings.orthogonal, rng)
    if not plan.tuned:
        return linear_hasher(space, weights[:, :bits])

    training = len(sample) - plan.held_out
    classes = None if sample.classes is None else sample.classes[:training]
    near = Neighbourhood(sample.rows[:training], classes, settings.neighbours)
    trial = draw_trial(sample, near, range(training, len(sample)), _JUDGE_PARTNERS, rng)
    judge = _Judge(trial, bits, settings.guard)
    pool = measure_pool(weights, points)
    neurons = pool.neurons(_search(pool, sample, near, judge, plan, settings, team, rng))
    hasher: Hasher = linear_hasher(space, *neurons)
    if settings.train_weights:
        start = start_network(*neurons, points[:training], plan.hidden, rng)
        network = train(start, replace(near, points=points[:training]), plan.training_steps, plan.batch, rng)
        if judge.keeps("weights", fired_words(network.forward(points)[1] >= 0)):
            hasher = _network_hasher(space, network)
    return replace(hasher, notes=judge.notes)


def _network_hasher(space: Space, network: Network) -> Hasher:
    if not network.offsets.size:
        return linear_hasher(space, network.direct, network.thresholds)
    neurons = np.vstack([network.direct, network.gain * network.mixing])
    return LayeredHasher(space, neurons, network.thresholds, network.layer, network.offsets)


def _search(
    pool: Pool,
    sample: Sample,
    near: Neighbourhood,
    judge: _Judge,
    plan: Plan,
    settings: TwinSettings,
    team: Team,
    rng: np.random.Generator,
) -> Choice:
    """The paper's stages, which choose neurons and thresholds but leave the weights as drawn."""

    def better(stage: str, old: Choice, new: Choice) -> Choice:
        return new if judge.keeps(stage, choice_words(pool.levels, new)) else old

    choice = pool.untuned(judge.bits)
    judge.keeps("pool", choice_words(pool.levels, choice))
    if not (settings.fast or settings.pso or settings.ga):
        return choice
    pairs, targets = match_pairs(near.points, near.classes, settings.matches)
    limit = settings.max_correlation if settings.drop_correlated else None
    fast = Fast(score_table(pool.levels, pairs, targets), pool.levels, judge.bits, limit)
    if settings.fast:
        choice = better("fast", choice, fast.choose(choice.thresholds))
    if not (settings.pso or settings.ga):
        return choice
    # The paper tunes on its validation rows. Rows that judge a stage must not have tuned it.
    queries = range(plan.fitness_queries) if settings.guard else range(len(near.points), len(sample))
    arena = Arena(pool.levels, fast, draw_trial(sample, near, queries, settings.partners, rng), settings)
    with team(arena) as spread:
        if settings.pso:
            choice = better("pso", choice, tune_thresholds(arena, spread, plan.pso_steps, rng))
        if settings.ga:
            choice = better("ga", choice, select_neurons(arena, spread, choice, plan.generations, rng))
    return choice
