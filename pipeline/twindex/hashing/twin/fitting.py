"""The twin hasher's stages that run as single tasks: the pool, FAST, judging, and weight training.

Each stage proposes a code, which is judged on validation rows that were held out of training. `graph.py`
joins these stages with the rounds of PSO and the GA.
"""

from dataclasses import dataclass, replace

import numpy as np

from twindex.hashing.models import Hasher, LayeredHasher, Notes, linear_hasher
from twindex.hashing.neighbours import Neighbourhood
from twindex.hashing.sample import TrainingSample
from twindex.hashing.twin.fast import FastSelector, match_pairs, score_table
from twindex.hashing.twin.fitness import Fitness, QueryPairs, choice_words, draw_query_pairs, fired_words
from twindex.hashing.twin.pool import Choice, NeuronPool, draw_weights, measure_pool
from twindex.hashing.twin.sizes import StageSizes, choose_sizes
from twindex.hashing.twin.training import TwinNetwork, start_network, train
from twindex.numerics import Array, Floats
from twindex.numerics.projection import Projection
from twindex.settings.twin import TwinSettings

_VALIDATION_PARTNERS = 1024


@dataclass(frozen=True, eq=False)
class BestSoFar:
    """What one stage hands to the next."""

    choice: Choice
    score: float  # its average precision on the validation rows; -1 until it is judged
    notes: Notes
    rng: np.random.Generator  # where the next stage goes on drawing


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that the stages read and none changes."""

    bits: int
    settings: TwinSettings
    sizes: StageSizes
    space: Projection
    points: Floats  # (n, k): the training rows, then the validation rows
    classes: Array | None  # of the training rows
    pool: NeuronPool
    validation: QueryPairs
    fast: FastSelector | None  # None if FAST, PSO and the GA are all off
    fitness: Fitness | None  # None if PSO and the GA are both off
    untuned: BestSoFar


def prepare(
    sample: TrainingSample, bits: int, rng: np.random.Generator, settings: TwinSettings
) -> Prepared | Hasher:
    """Draw the pool of neurons, tabulate FAST's scores, and draw the pairs on which codes are scored.

    If every stage is off, or the sample is too small to tune on, the result is the finished hasher: the first
    `bits` neurons of the pool.
    """
    sizes = choose_sizes(settings, len(sample), bits, sample.classes is not None)
    space, points = sample.narrowed(bits)
    weights = draw_weights(points.shape[1], sizes.pool, settings.orthogonal, rng)
    if not sizes.tuned:
        return replace(linear_hasher(space, weights[:, :bits]), notes=sample.notes())

    training = len(sample) - sizes.held_out
    held_out = range(training, len(sample))
    classes = None if sample.classes is None else sample.classes[:training]
    near = Neighbourhood(sample.rows[:training], classes, settings.neighbours)
    validation = draw_query_pairs(sample, near, held_out, _VALIDATION_PARTNERS, rng)
    pool = measure_pool(weights, points)
    fast, fitness = None, None
    if settings.fast or settings.pso or settings.ga:
        scores = score_table(pool.levels, *match_pairs(near.points, classes, settings.matches))
        limit = settings.max_correlation if settings.drop_correlated else None
        fast = FastSelector(scores, pool.levels, bits, limit)
        if settings.pso or settings.ga:
            # The paper tunes on its validation rows. Rows that judge a stage must not have tuned it.
            queries = range(sizes.fitness_queries) if settings.guard else held_out
            fitness = Fitness(fast, draw_query_pairs(sample, near, queries, settings.partners, rng), settings)
    untuned = BestSoFar(pool.untuned(bits), -1.0, sample.notes(), rng)
    return Prepared(bits, settings, sizes, space, points, classes, pool, validation, fast, fitness, untuned)


def choose_by_fast(prepared: Prepared) -> BestSoFar:
    """Judge the pool's first neurons as they were drawn, and then those that FAST selects."""
    best = judge_choice(prepared, prepared.untuned, "pool", prepared.untuned.choice)
    if prepared.fast is None or not prepared.settings.fast:
        return best
    return judge_choice(prepared, best, "fast", prepared.fast.choose(best.choice.thresholds))


def judge_choice(prepared: Prepared, best: BestSoFar, stage: str, choice: Choice) -> BestSoFar:
    """Note how a stage's choice scores, and make it the best so far if it is kept."""
    score, kept, notes = _judge(prepared, best, stage, choice_words(prepared.pool.levels, choice))
    return BestSoFar(choice, score, notes, best.rng) if kept else replace(best, notes=notes)


def finish(prepared: Prepared, best: BestSoFar) -> Hasher:
    """The hasher of the chosen neurons, with their weights trained if that is asked for and is kept.

    Its notes give each stage's average precision on the validation rows, and whether the stage was kept.
    """
    settings, sizes = prepared.settings, prepared.sizes
    weights, thresholds = prepared.pool.neurons(best.choice)
    hasher: Hasher = linear_hasher(prepared.space, weights, thresholds)
    notes = best.notes
    if settings.train_weights:
        training = prepared.points[: len(prepared.points) - sizes.held_out]
        start = start_network(weights, thresholds, training, sizes.hidden, best.rng)
        near = Neighbourhood(training, prepared.classes, settings.neighbours)
        network = train(start, near, sizes.training_steps, sizes.batch, best.rng)
        _, inputs = network.forward(prepared.points)
        _, kept, notes = _judge(prepared, best, "weights", fired_words(inputs >= 0))
        if kept:
            hasher = _network_hasher(prepared.space, network)
    return replace(hasher, notes=notes)


def _judge(prepared: Prepared, best: BestSoFar, stage: str, words: Array) -> tuple[float, bool, Notes]:
    """The validation score of a stage's (words, n) codes, whether to keep them, and the notes with both."""
    score = prepared.validation.precision(words, prepared.bits)
    kept = score > best.score or not prepared.settings.guard
    return score, kept, best.notes | {stage: score, f"{stage}_kept": kept}


def _network_hasher(space: Projection, network: TwinNetwork) -> Hasher:
    if not network.offsets.size:
        return linear_hasher(space, network.direct, network.thresholds)
    neurons = np.vstack([network.direct, network.gain * network.mixing])
    return LayeredHasher(space, neurons, network.thresholds, network.layer, network.offsets)
