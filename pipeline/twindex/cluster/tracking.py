"""Turns the events that tasks send as they start and finish into progress, and a report for each stage.

Dask's task stream would leave a plugin on the scheduler, and omits a task that ends its worker.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from twindex.progress import Progress

# A stage's progress is still displayed for this long after its last task. If the stage gets more tasks
# later, it is displayed again only once they have taken this long.
_LINGER_SECONDS = 1.0


@dataclass
class StageReport:
    seconds: float = 0.0  # of wall time in which it had a task running, or work on the driver
    tasks: int = 0
    workers: int = 0  # that ran at least one of them


@dataclass
class _Stage:
    unfinished: dict[str, int] = field(default_factory=dict)  # the weight of each such task
    workers: set[str] = field(default_factory=set)
    busy: list[tuple[float, float]] = field(default_factory=list)  # disjoint spans of time, in order
    display: ExitStack = field(default_factory=ExitStack)
    advance: Callable[[int], None] | None = None  # while it is displayed
    held: bool = False  # displayed for the length of a `with` block
    shown_before: bool = False
    running: dict[str, float] = field(default_factory=dict)  # when each such task started
    hidden_seconds: float = 0.0  # that its tasks have taken since it was last displayed


def stage_of(name: Any) -> str:
    """The stage of a task's name or key: `fitness` for `fitness-ga-round3`."""
    return str(name[0] if isinstance(name, tuple) else name).partition("-")[0]


class Tracker:
    """Any thread may append to `events`. Everything else belongs to the driver's thread."""

    def __init__(self, progress: Progress) -> None:
        self.reports: dict[str, StageReport] = {}
        self.events: deque[tuple[float, dict[str, Any]]] = deque()  # each with its time of arrival
        self.attempts: Counter[str] = Counter()  # how often each unfinished task has started
        self.finished = 0  # tasks, not counting any a second time
        self._progress = progress
        self._stages: defaultdict[str, _Stage] = defaultdict(_Stage)

    def submitted(self, key: str, weight: int) -> None:
        stage = self._stages[stage_of(key)]
        stage.unfinished[key] = weight
        if weight and stage.advance and not stage.held:
            self._progress.extend(stage_of(key), weight)

    @contextmanager
    def on_driver(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Time and show a stage for the length of a block, less any time in which the cluster starts."""
        self.update()
        stage, start, starting = self._stages[name], time.monotonic(), self._seconds_starting()
        stage.display.close()
        self._show(name, total)
        assert stage.advance
        stage.held = True
        try:
            with stage.display:
                yield stage.advance
        finally:
            stage.held, stage.advance = False, None
        self._add_time(name, start + self._seconds_starting() - starting, time.monotonic())

    def update(self, waiting: bool = False) -> None:
        """Take in the events so far. Stages without tasks leave the display only while the driver is
        `waiting` for others, as it may otherwise be about to submit their next round."""
        while self.events:
            arrival, event = self.events.popleft()
            self._record(arrival, event["key"], event["worker"], event["seconds"])
        now = time.monotonic()
        for name, stage in self._stages.items():
            if not stage.unfinished:
                if waiting and stage.busy and now - stage.busy[-1][1] > _LINGER_SECONDS:
                    self._hide_if_done(stage)
            elif not stage.advance:
                longest_running = now - min(stage.running.values(), default=now)
                if stage.hidden_seconds + longest_running > _LINGER_SECONDS:
                    self._show(name, sum(stage.unfinished.values()) or None)

    def close(self, error: BaseException | None) -> None:
        """With the run's error, if any, so that no unfinished stage is shown as done."""
        details = (type(error), error, error.__traceback__) if error else (None, None, None)
        for stage in self._stages.values():
            stage.display.__exit__(*details)

    def _record(self, arrival: float, key: str, worker: str, seconds: float | None) -> None:
        name = stage_of(key)
        stage = self._stages.get(name)
        if stage is None:  # a shared value
            return
        if seconds is None:
            if key in stage.unfinished:
                self.attempts[key] += 1
                stage.running[key] = arrival
                if not stage.shown_before:
                    self._show(name, sum(stage.unfinished.values()) or None)
        elif key in stage.unfinished:
            del self.attempts[key]
            stage.running.pop(key, None)
            stage.hidden_seconds += 0 if stage.advance else seconds
            self.finished += 1
            stage.workers.add(worker)
            report = self._add_time(name, arrival - seconds, arrival)
            report.tasks, report.workers = report.tasks + 1, len(stage.workers)
            if (weight := stage.unfinished.pop(key)) and stage.advance:
                stage.advance(weight)

    def _show(self, name: str, total: int | None) -> None:
        for other in self._stages.values():
            self._hide_if_done(other)
        stage = self._stages[name]
        stage.advance = stage.display.enter_context(self._progress.stage(name, total))
        stage.shown_before, stage.hidden_seconds = True, 0.0

    def _hide_if_done(self, stage: _Stage) -> None:
        if not stage.unfinished and not stage.held:
            stage.advance = None
            stage.display.close()

    def _add_time(self, name: str, start: float, end: float) -> StageReport:
        """Count a span, less what it shares with earlier ones."""
        busy, report = self._stages[name].busy, self.reports.setdefault(name, StageReport())
        while busy and busy[-1][1] >= start:
            first, last = busy.pop()
            report.seconds -= last - first
            start, end = min(start, first), max(end, last)
        busy.append((start, end))
        report.seconds += end - start
        return report

    def _seconds_starting(self) -> float:
        return self.reports["start"].seconds if "start" in self.reports else 0.0
