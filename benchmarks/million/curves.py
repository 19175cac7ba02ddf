"""Recall against speed: measuring settings side by side, and reading a speed off their curve."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

K = 10
_ENOUGH = 0.985
_SETTLE_SECONDS = 0.1  # OpenMP's threads spin on after a search, and would slow the next contender


@dataclass
class Point:
    setting: str
    prepare: Callable[[], None]  # not timed
    search: Callable[[np.ndarray, int], np.ndarray]  # queries and threads to rows
    recall: float = math.nan
    speed: dict[int, float] = field(default_factory=dict)  # queries a second, by threads


class Contest:
    def __init__(self, items: np.ndarray, queries: np.ndarray) -> None:
        self._queries = queries
        self._true = faiss.knn(queries, items, K)[1]

    def time(self, points: list[Point], threads: int, rounds: int = 1) -> None:
        """The best of several rounds in which all take turns. It replaces any earlier timing."""
        with threadpool_limits(threads):
            for turn in range(rounds):
                for point in points:
                    point.prepare()
                    time.sleep(_SETTLE_SECONDS * (threads > 1))
                    start = time.perf_counter()
                    found = point.search(self._queries, threads)
                    speed = len(found) / (time.perf_counter() - start)
                    point.speed[threads] = max(point.speed[threads], speed) if turn else speed
                    point.recall = float((found[:, :, None] == self._true[:, None]).any(axis=1).mean())

    def sweep(self, points: list[Point]) -> list[Point]:
        """The points, in order of effort, until more of it would not help."""
        for count, point in enumerate(points, 1):
            self.time([point], 1)
            if point.recall > _ENOUGH or (count > 2 and point.recall < points[count - 2].recall + 0.003):
                return points[:count]
        return points


def front(points: list[Point], threads: int, slack: float = 1.0) -> list[Point]:
    """By recall: the points that no more accurate one outruns by more than `slack` times."""
    kept, fastest = [], 0.0
    for point in sorted(points, key=lambda point: -point.recall):
        if point.speed[threads] * slack > fastest:
            kept.append(point)
        fastest = max(fastest, point.speed[threads])
    return kept[::-1]


def speed_at(points: list[Point], recall: float, threads: int) -> float:
    """Interpolated on the front. NaN if the sweep has no setting on either side of that recall."""
    if not min(point.recall for point in points) <= recall <= max(point.recall for point in points):
        return math.nan
    best = front(points, threads)
    logs = [math.log(point.speed[threads]) for point in best]
    return math.exp(np.interp(recall, [point.recall for point in best], logs))


def plot(results: dict[str, dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(results), 3.6), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        for family, curve in result["curves"].items():
            axes.plot([point[0] for point in curve], [point[1] for point in curve], ".-", label=family)
        axes.plot(*result["default"], "k*", markersize=11, label="twindex, default")
        axes.set(title=name, xlabel="Recall@10", ylabel="Queries a second, one thread", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left", fontsize="small")
    figure.savefig(path, dpi=90)
