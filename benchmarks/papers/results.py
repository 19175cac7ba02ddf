"""Keep, average and print results. A record maps case, then method, then measure, to a number or a curve."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np


def cached(path: Path, compute: Callable[[], dict]) -> dict:
    if not path.exists():
        print(f"computing {path}", file=sys.stderr, flush=True)
        write_json(path, compute())
    return json.loads(path.read_text())


def write_json(path: Path, content: dict) -> None:
    """All or nothing, so that a stopped run leaves no half result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content) + "\n")
    partial.replace(path)


def summarise(records: list) -> dict:
    """The records' common structure, with the mean and sample deviation over runs in place of each value."""
    if isinstance(records[0], dict):
        return {key: summarise([record[key] for record in records]) for key in records[0]}
    values = np.array(records)
    return {"mean": values.mean(axis=0).tolist(), "std": values.std(axis=0, ddof=len(values) > 1).tolist()}


def methods_of(summary: dict) -> list[str]:
    return list(dict.fromkeys(method for case in summary.values() for method in case))


def markdown(summary: dict) -> str:
    """One table for each measure: methods down, cases across."""
    first = next(iter(next(iter(summary.values())).values()))
    lines = []
    for measure in [name for name in first if name != "curve"]:
        lines += [f"| {measure} | {' | '.join(summary)} |", "|---" * (len(summary) + 1) + "|"]
        for method in methods_of(summary):
            cells = (
                "{mean:.3f} ± {std:.3f}".format(**case[method][measure]) if method in case else ""
                for case in summary.values()
            )
            lines.append(f"| {method} | {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)
