"""The sizes and step counts of one fit: those in the settings, else from the code length and the sample."""

from dataclasses import dataclass

from twindex.settings.twin import TwinSettings

# Below this many rows, tuning without labels only learns the accidents of the sample.
_FEWEST_UNLABELLED = 100
_FEWEST_ROWS = 12
_MOST_QUERIES = 1000
_SHORT_BITS = 64


@dataclass(frozen=True)
class Plan:
    """Fixed before training starts, so that the result cannot depend on the machine's speed."""

    tuned: bool
    pool: int
    held_out: int
    fitness_queries: int
    pso_steps: int
    generations: int
    hidden: int
    batch: int
    training_steps: int


def make_plan(settings: TwinSettings, rows: int, bits: int, supervised: bool) -> Plan:
    """A step costs more with more bits, and gains less, so long codes get fewer steps and stay linear."""
    short = bits <= _SHORT_BITS
    effort = min(1.0, _SHORT_BITS / bits) * min(1.0, rows / 400)
    batch = 512 if short and rows >= 2000 else 256
    steps = (1300 if short else 2000) * effort * min(1.0, rows / 2000) ** 0.5
    hidden = 512 if short else 256 if supervised else 0
    # The paper's fitness queries are a quarter of its items. Rows held out only to check can be fewer.
    held_out = max(4, min(rows // 8, 500)) if settings.guard else min(rows // 4, _MOST_QUERIES)
    fewest = _FEWEST_ROWS if supervised or not settings.guard else _FEWEST_UNLABELLED
    return Plan(
        tuned=rows >= fewest and (settings.fast or settings.pso or settings.ga or settings.train_weights),
        pool=max(bits, settings.pool or max(200, bits + min(bits, 256))),
        held_out=held_out,
        fitness_queries=min(rows - held_out, _MOST_QUERIES if short else 500),
        pso_steps=settings.pso_steps or max(1, round(20 * effort)),
        generations=settings.generations or max(1, round(300 * effort)),
        hidden=hidden if settings.hidden is None else settings.hidden,
        batch=batch,
        training_steps=settings.training_steps or max(60, round(steps)),
    )
