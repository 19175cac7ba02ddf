"""Building each peer's index and sweeping its settings, once. Both are kept beside the data set.

A sweep is short, and only says which settings are worth timing beside twindex.
"""

import json
import math
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.search.contenders import Contender, Setting, Timing, Workload, one_process
from benchmarks.search.datasets import DataSet
from benchmarks.search.peers import Form

BREADTHS = tuple(round(4 * 2 ** (step / 2)) for step in range(21))  # 4 to 4,096
_ENOUGH_RECALL = 0.995
_SLOWEST = 0.003  # seconds for a query, in a batch
_LEAST_GAIN = 0.002  # of recall, over two steps

Series = list[tuple[Setting, Timing]]
"""Settings with one shortlist, in order of breadth."""


def is_built(form: Form, dataset: DataSet) -> bool:
    return (form.folder(dataset) / "build.json").exists()


def build_seconds(form: Form, dataset: DataSet) -> float:
    """The CPU time that the form's index took to build. It is built now if it is not on disk."""
    if not (note := form.folder(dataset) / "build.json").exists():
        print(f"Building {form.peer} ({form.name}) on {dataset.folder.name}", file=sys.stderr, flush=True)
        note.parent.mkdir(parents=True, exist_ok=True)
        with one_process() as process:
            note.write_text(json.dumps(process.submit(_build, form, dataset).result()))
    return json.loads(note.read_text())


def sweeps(form: Form, dataset: DataSet, filters: tuple[str | None, ...]) -> dict[str | None, list[Series]]:
    """For each filter, a series for each of the form's shortlists. None stands for no filter."""
    build_seconds(form, dataset)
    paths = {among: form.folder(dataset) / f"sweep-{among or 'all'}.json" for among in filters}
    if missing := [among for among, path in paths.items() if not path.exists()]:
        with closing(Contender(form.open, dataset)) as contender:
            for among in missing:
                paths[among].write_text(json.dumps(_sweep(contender, form, among)))
    return {among: _read(path) for among, path in paths.items()}


def at_recall(timings: list[Timing], recall: float) -> Timing | None:
    """Times interpolated, in logarithms, between the first timing that reaches the recall and the one before.

    If there is none before, that timing stands, with its higher recall. None if no timing reaches it.
    """
    above = first_reaching(timings, recall)
    if not above:
        return None if above is None else timings[0]
    low, high = timings[above - 1], timings[above]
    weight = (recall - low.recall) / (high.recall - low.recall)
    return Timing(recall, *(a ** (1 - weight) * b**weight for a, b in zip(low[1:], high[1:], strict=True)))


def first_reaching(timings: list[Timing], recall: float) -> int | None:
    return next((place for place, timing in enumerate(timings) if timing.recall >= recall), None)


def _build(form: Form, dataset: DataSet) -> float:
    items = dataset["items"].copy()
    start = time.process_time()
    index = form.build(items)
    seconds = time.process_time() - start
    form.save(index, form.folder(dataset))
    return seconds


def _sweep(contender: Contender, form: Form, among: str | None) -> list[Series]:
    workload = Workload(100, 20, 0.02, among=among) if among else Workload(500, 100, 0.05)
    swept, first = [], 0
    # The longest shortlist goes first: a breadth that is far too small for it is too small for all.
    for shortlist in reversed(form.shortlists[::2] if among else form.shortlists):
        series: Series = []
        for breadth in BREADTHS[first:]:
            timing = contender.time(setting := Setting(breadth, shortlist), workload)
            series.append((setting, timing))
            before = series[-3][1].recall if len(series) > 3 else -math.inf
            is_level = timing.recall > 0.8 and timing.recall < before + _LEAST_GAIN
            if timing.recall >= _ENOUGH_RECALL or is_level or timing.batch > _SLOWEST:
                break
        swept.append(series)
        if timing.recall < 0.94:
            break
        first += max(0, int(np.argmax([timing.recall > 0.92 for _, timing in series])) - 1)
    return swept


def _read(path: Path) -> list[Series]:
    swept = json.loads(path.read_text())
    return [[(Setting(*setting), Timing(*timing)) for setting, timing in series] for series in swept]
