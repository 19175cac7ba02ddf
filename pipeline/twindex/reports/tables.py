"""An evaluation as tables of text, the same in the terminal and on its page."""

from dataclasses import dataclass, field

from twindex.evaluation.results import ByLabel, Curve, Evaluation
from twindex.wording import counted

_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9)  # the radii that first reach these are listed


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def headline(found: Evaluation) -> str:
    if not found.queries:
        return f"{counted(found.items, 'item')}; measuring needs two or more"
    kind = "held out from the table's training" if found.held_out else "too few to hold any out from training"
    return f"{counted(found.items, 'item')}; {found.queries:,} of them as queries, {kind}"


def tables(found: Evaluation) -> dict[str, TextTable]:
    """Those that apply, of: depths, lists, neighbours, labels and classes."""
    if not found.curve:
        return {}
    lists = found.lists
    sizes = [
        f"{size:,.0f}" for size in (lists.count, lists.empty, lists.smallest, lists.median, lists.largest)
    ]
    made = {
        "depths": TextTable(
            "Recall against exact search",
            ["k", "recall", "standard error", "scanned", "recall by Hamming"],
            [
                [str(d.k), _share(d.recall), _share(d.error), f"{d.scanned:.2%}", _share(d.hamming_recall)]
                for d in found.depths
            ],
        ),
        "lists": TextTable(
            "IVF lists",
            ["lists", "empty", "smallest", "median", "largest", "imbalance"],
            [[*sizes, f"{lists.imbalance:.2f}"]],
        ),
        "neighbours": _radii(f"Hamming radius: finding the {found.neighbours} nearest", found.curve),
    }
    if found.labels:
        made["labels"] = _rankings(found.labels)
        made["classes"] = _radii("Hamming radius: finding the same label", found.labels.curve)
    return made


def _rankings(labels: ByLabel) -> TextTable:
    notes = [
        f"{labels.queries:,} of {labels.items:,} labelled items as queries, "
        f"{counted(labels.classes, 'label')}. Chance is {_share(labels.chance)}."
    ]
    if labels.hasher_saw_labels:
        notes.append("The hasher may have learned these queries' labels, so Hamming figures are optimistic.")
    rows = [
        [name, *map(_share, quality.precision.values()), _share(quality.mean_average_precision)]
        for name, quality in labels.rankings.items()
    ]
    depths = [f"P@{k}" for k in labels.rankings["exact"].precision]
    return TextTable("Precision by label", ["ranking", *depths, "mAP"], rows, notes)


def _radii(title: str, curve: Curve) -> TextTable:
    radii = sorted({next(at for at, got in enumerate(curve.recall) if got >= aim) for aim in _RECALLS})
    return TextTable(
        title,
        ["radius", "precision", "recall"],
        [[str(at), _share(curve.precision[at]), _share(curve.recall[at])] for at in radii],
        [f"The area under the curve is {_share(curve.area)}. Chance is {curve.chance:.3g}."],
    )


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
