"""The geometry of a line plot, for a template to draw as SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 440, 270
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 16, 10, HEIGHT - 44

Point = tuple[float, float]

_MOST_STEPS = 5
_MOST_DOTS = 8


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]  # ascending; the first and the last are its ends
    logarithmic: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        low, high, at = (
            math.log(v) if self.logarithmic else v for v in (self.ticks[0], self.ticks[-1], value)
        )
        return round(start + (end - start) * ((at - low) / (high - low) if high > low else 0.5), 1)


class Line(NamedTuple):
    name: str
    points: list[Point]
    dotted: bool  # few enough points to mark each


@dataclass(frozen=True)
class Plot:
    """All positions are in the drawing's own units, from its top left corner."""

    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]


def axis_to(title: str, most: float, least_step: float = 0) -> Axis:
    """From 0 to a round number that is at least `most`, which is positive."""
    unit = 10 ** math.floor(math.log10(most / _MOST_STEPS))
    step = max(least_step, next(unit * m for m in (1, 2, 5, 10) if unit * m * _MOST_STEPS >= most))
    return Axis(title, [at * step for at in range(math.ceil(most / step) + 1)])


def plot(x: Axis, y: Axis, series: Mapping[str, Iterable[tuple[float, float | None]]]) -> Plot:
    """A line for each series, through those of its points that have a value."""
    lines = []
    for name, values in series.items():
        points = [(x.place(a, LEFT, RIGHT), y.place(b, BOTTOM, TOP)) for a, b in values if b is not None]
        points = list(dict.fromkeys(points))
        lines.append(Line(name, points, len(points) <= _MOST_DOTS))
    return Plot(
        x.title,
        y.title,
        [(x.place(tick, LEFT, RIGHT), f"{tick:,.7g}") for tick in x.ticks],
        [(y.place(tick, BOTTOM, TOP), f"{tick:,.7g}") for tick in y.ticks],
        lines,
    )
