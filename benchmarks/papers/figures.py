"""Draw summaries. Every error bar is one standard deviation over the runs."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.papers.results import methods_of
from benchmarks.papers.scoring import RECALLS


def curves(summary: dict) -> Figure:
    """Precision against recall, one panel for each case."""
    columns = min(3, len(summary))
    rows = len(summary) // columns
    figure = Figure(figsize=(4 * columns + 2, 3.5 * rows), layout="constrained")
    methods, lines = methods_of(summary), {}
    for axes, (title, case) in zip(np.ravel(figure.subplots(rows, columns)), summary.items(), strict=True):
        for method, scores in case.items():
            curve, place = scores["curve"], methods.index(method)
            lines[method] = axes.errorbar(
                RECALLS, curve["mean"], curve["std"], errorevery=(place % 3, 3), capsize=2, color=f"C{place}"
            )
        axes.set(title=title, xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    figure.legend(lines.values(), lines.keys(), loc="outside right center")
    return figure


def by_length(summary: dict) -> Figure:
    """Each measure against the code length."""
    methods = methods_of(summary)
    measures = list(next(iter(summary.values()))[methods[0]])
    figure = Figure(figsize=(5 * len(measures), 3.5), layout="constrained")
    for axes, measure in zip(np.ravel(figure.subplots(1, len(measures))), measures, strict=True):
        for method in methods:
            axes.errorbar(
                list(summary),
                *_means_and_deviations(case[method][measure] for case in summary.values()),
                capsize=2,
            )
        axes.set(ylabel=measure)
    axes.legend(methods)
    return figure


def bars(summary: dict) -> Figure:
    """Class mAP of each method, in the only case."""
    [(title, case)] = summary.items()
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    means, deviations = _means_and_deviations(scores["class mAP"] for scores in case.values())
    axes.barh(list(case), means, xerr=deviations, capsize=3)
    axes.set(title=title, xlabel="class mAP", xlim=(0, 1))
    return figure


def _means_and_deviations(scores) -> np.ndarray:
    return np.array([(score["mean"], score["std"]) for score in scores]).T
