"""Timing twindex and each peer's fastest settings by turns, at equal recall."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cache

from benchmarks.search.contenders import Contender, Setting, Timing, Workload
from benchmarks.search.datasets import DataSet
from benchmarks.search.peers import Form
from benchmarks.search.sweeps import BREADTHS, Series, at_recall, first_reaching, sweeps

MODES = ("batch", "median")
"""The fields of `Timing` for which a peer's form and settings are chosen, each on its own."""

_TRIED = 2  # series of each peer, for each mode


@dataclass
class Entry:
    """An open index at one setting, or at the two whose recalls lie on either side of twindex's."""

    contender: Contender
    settings: tuple[Setting, ...] = (Setting(),)
    form: Form | None = None
    best: dict[Setting, Timing] = field(default_factory=dict)

    def take_turn(self, workload: Workload) -> None:
        for setting in self.settings:
            timing = self.contender.time(setting, workload)
            self.best[setting] = Timing(*map(min, timing, self.best.get(setting, timing)))

    def timing(self, recall: float = 0) -> Timing:
        """The best times so far. With two settings, they are interpolated at the recall."""
        return at_recall([self.best[setting] for setting in self.settings], recall)


class OpenPeers(ExitStack):
    """The peers' indexes of one data set. Each is opened when first needed, and closed on exit."""

    def __init__(self, dataset: DataSet) -> None:
        super().__init__()
        self._dataset, self._open = dataset, dict[Form, Contender]()

    def fastest(self, forms: Iterable[Form], recall: float, workload: Workload) -> dict[str, Entry]:
        """For each of `MODES`, the fastest way to reach the recall with those forms. Empty if none does.

        The sweeps name a few series. Those are tried on the whole batch, whose recall differs a little.
        """
        estimates = [
            (estimate, form, series)
            for form in forms
            for series in sweeps(form, self._dataset, (workload.among,))[workload.among]
            if (estimate := at_recall([timing for _, timing in series], recall))
        ]
        tried: dict[tuple[Form, int], Entry | None] = {}
        for mode in MODES:
            for _, form, series in sorted(estimates, key=lambda each: getattr(each[0], mode))[:_TRIED]:
                if (key := (form, series[0][0].shortlist)) not in tried:
                    tried[key] = self._bracket(form, series, recall, workload)
        if not (entries := [entry for entry in tried.values() if entry]):
            return {}
        return {mode: min(entries, key=lambda entry: getattr(entry.timing(recall), mode)) for mode in MODES}

    def keep_only(self, entries: Iterable[Entry]) -> None:
        """Close the indexes that none of those entries uses, since each holds a copy of the vectors."""
        for form in self._open.keys() - {entry.form for entry in entries}:
            self._open.pop(form).close()

    def _bracket(self, form: Form, series: Series, recall: float, workload: Workload) -> Entry | None:
        """Walk from the sweep's guess to the breadths on either side of the recall, if it is in reach."""
        if form not in self._open:
            self._open[form] = self.enter_context(closing(Contender(form.open, self._dataset)))
        contender, guess = self._open[form], series[first_reaching([each for _, each in series], recall)][0]
        brief = replace(workload, seconds=workload.seconds / 10, batch_seconds=workload.batch_seconds / 2)

        def setting(step: int) -> Setting:
            return guess._replace(breadth=BREADTHS[step])

        timing = cache(lambda step: contender.time(setting(step), brief))
        step = BREADTHS.index(guess.breadth)
        last = min(step + 2, len(BREADTHS) - 1)
        while timing(step).recall < recall:
            if step == last:
                return None
            step += 1
        while step and timing(step - 1).recall >= recall:
            step -= 1
        best = {setting(each): timing(each) for each in range(max(0, step - 1), step + 1)}
        return Entry(contender, tuple(best), form, best)


def take_turns(entries: Iterable[Entry], workload: Workload, rounds: int) -> None:
    """Time each entry anew, once in every round, so that a slow spell of the machine meets them all."""
    distinct = list({id(entry): entry for entry in entries}.values())
    for entry in distinct:
        entry.best.clear()
    for _ in range(rounds):
        for entry in distinct:
            entry.take_turn(workload)
