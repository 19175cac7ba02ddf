"""An evaluation as one page, with a plot for each table."""

from twindex.evaluation.results import Curve, Evaluation
from twindex.locations import Location
from twindex.reports import plots
from twindex.reports.pages import write_page
from twindex.reports.plots import Axis, Plot, axis_to, plot
from twindex.reports.tables import headline, tables


def write_evaluation(path: Location, found: Evaluation) -> None:
    write_page(
        path,
        "evaluation",
        title="Evaluation",
        summary=headline(found),
        location=found.index,
        version=found.version,
        tables=tables(found),
        plots=_plots(found),
        frame=plots,
    )


def _plots(found: Evaluation) -> dict[str, Plot]:
    """By the name of the table that each goes with."""
    if not found.curve:
        return {}
    depth = Axis("k", [each.k for each in found.depths], logarithmic=True)
    recalls = {
        "distance": [(each.k, each.recall) for each in found.depths],
        "hamming": [(each.k, each.hamming_recall) for each in found.depths],
    }
    made = {
        "depths": plot(depth, axis_to("recall", 1), recalls),
        "lists": plot(
            axis_to("percentile of the lists", 100),
            axis_to("items", found.lists.largest, least_step=1),
            {"list size": enumerate(found.lists.percentiles)},
        ),
        "neighbours": _radii(found.curve),
    }
    if labels := found.labels:
        precisions = {name: quality.precision.items() for name, quality in labels.rankings.items()}
        chance = [(k, labels.chance) for k in depth.ticks]
        made["labels"] = plot(depth, axis_to("precision", 1), {**precisions, "chance": chance})
        made["classes"] = _radii(labels.curve)
    return made


def _radii(curve: Curve) -> Plot:
    points = zip(curve.recall, curve.precision, strict=True)
    chance = [(0, curve.chance), (1, curve.chance)]
    return plot(axis_to("recall", 1), axis_to("precision", 1), {"hamming": points, "chance": chance})
