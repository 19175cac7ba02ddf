"""The sizes and step counts of one fit: those in the settings, or else chosen from the bits and the rows."""

from dataclasses import dataclass

from twindex.settings.twin import TwinSettings

# Below this many rows, tuning without labels only overfits the sample.
_FEWEST_UNLABELLED = 100
_FEWEST_ROWS = 12
_MOST_QUERIES = 1000
_SHORT_BITS = 64


@dataclass(frozen=True)
class StageSizes:
    """Fixed before training starts, so that the result cannot depend on the machine's speed."""

    tuned: bool  # False if no stage runs, and the pool's first neurons are the hasher
    pool: int  # J, the neurons in the pool
    held_out: int  # validation rows, at the end of the sample
    fitness_queries: int  # training rows that serve as queries for PSO and the GA
    pso_steps: int  # for each island, over all rounds
    generations: int  # likewise
    hidden: int  # units in the hidden layer
    batch: int  # rows in one step of weight training
    training_steps: int


def choose_sizes(settings: TwinSettings, rows: int, bits: int, supervised: bool) -> StageSizes:
    """The sizes for a sample of that many rows.

    With more bits a step costs more and gains less, so long codes get fewer steps, and without labels they
    get no hidden layer. Small samples get fewer steps too.
    """
    short = bits <= _SHORT_BITS
    share_of_steps = min(1.0, _SHORT_BITS / bits) * min(1.0, rows / 400)
    batch = 512 if short and rows >= 2000 else 256
    steps = (1300 if short else 2000) * share_of_steps * min(1.0, rows / 2000) ** 0.5
    hidden = 512 if short else 256 if supervised else 0
    # The paper's fitness queries are a quarter of its items. Rows held out only to judge can be fewer.
    held_out = max(4, min(rows // 8, 500)) if settings.guard else min(rows // 4, _MOST_QUERIES)
    fewest = _FEWEST_ROWS if supervised or not settings.guard else _FEWEST_UNLABELLED
    return StageSizes(
        tuned=rows >= fewest and (settings.fast or settings.pso or settings.ga or settings.train_weights),
        pool=max(bits, settings.pool or max(200, bits + min(bits, 256))),
        held_out=held_out,
        fitness_queries=min(rows - held_out, _MOST_QUERIES if short else 500),
        pso_steps=settings.pso_steps or max(1, round(20 * share_of_steps)),
        generations=settings.generations or max(1, round(300 * share_of_steps)),
        hidden=hidden if settings.hidden is None else settings.hidden,
        batch=batch,
        training_steps=settings.training_steps or max(60, round(steps)),
    )
