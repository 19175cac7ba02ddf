"""What every island needs, sent to each worker once."""

from dataclasses import dataclass

from twindex.hashing.twin.fast import Fast
from twindex.hashing.twin.fitness import Trial, choice_words
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array
from twindex.settings.twin import TwinSettings


@dataclass(frozen=True, eq=False)
class Arena:
    """Scores choices of neurons. It counts in integers and calls no BLAS, so every worker agrees."""

    levels: Array  # (J, n) int8
    fast: Fast
    trial: Trial
    settings: TwinSettings

    def fitness(self, choice: Choice) -> float:
        """From 0 to 1; higher is better."""
        measure = self.trial.precision if self.settings.fitness == "precision" else self.trial.agreement
        return measure(choice_words(self.levels, choice), len(choice.neurons))


def split_steps(steps: int, rounds: int) -> list[int]:
    """Steps for each round, as even as can be, and none empty."""
    rounds = min(rounds, steps)
    return [(steps + index) // rounds for index in range(rounds)]
