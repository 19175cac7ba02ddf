"""Batches and single queries, beside every peer at twindex's recall."""

from contextlib import closing
from pathlib import Path

from benchmarks.measuring import show
from benchmarks.search.contenders import Setting, Workload
from benchmarks.search.contest import MODES, Entry, OpenPeers, take_turns
from benchmarks.search.datasets import DataSet
from benchmarks.search.own import Built
from benchmarks.search.peers import Form
from benchmarks.search.sweeps import build_seconds

WORKLOAD = Workload(queries=2000, calls=1000, seconds=0.4, batch_seconds=0.1)
OWN, OTHER_RELEASE = "twindex", "twindex, the other release"

Results = dict[str, dict]
"""By row: the fields of `Timing`, `bytes`, `build_seconds` and `forms`; none if it misses the recall."""


def measure(dataset: DataSet, releases: dict[str, Built], forms: list[Form], rounds: int) -> Results:
    """`releases` holds the index of `OWN`, and perhaps that of `OTHER_RELEASE`."""
    with OpenPeers(dataset) as peers:
        rows: dict[str, dict[str, Entry]] = {}
        for name, built in releases.items():
            entry = Entry(peers.enter_context(closing(built.contender(dataset))))
            entry.take_turn(WORKLOAD)  # which also reads its pages
            rows[name] = dict.fromkeys(MODES, entry)
        recall = rows[OWN]["batch"].best[Setting()].recall

        def entries() -> list[Entry]:
            return [entry for row in rows.values() for entry in row.values()]

        for peer in sorted({form.peer for form in forms}, key=str.lower):
            rows[peer] = peers.fastest([form for form in forms if form.peer == peer], recall, WORKLOAD)
            peers.keep_only(entries())
        take_turns(entries(), WORKLOAD, rounds)

        results: Results = {name: {} for name in rows}
        for name, row in rows.items():
            if row:
                batch, single = (row[mode].timing(0 if name in releases else recall) for mode in MODES)
                form = row["batch"].form
                results[name] = single._replace(batch=batch.batch)._asdict() | {
                    "bytes": row["batch"].contender.resident_bytes(),
                    "build_seconds": build_seconds(form, dataset) if form else releases[name].cpu_seconds,
                    "forms": {mode: (entry.form.name, entry.settings) for mode, entry in row.items() if form},
                }
        return results


def report(results: Results) -> None:
    own, rows = results[OWN], []
    for name, result in results.items():
        if not result:
            rows.append([name, "Not reached", *[""] * 6])
            continue
        batch, median = (
            f" ({result[mode] / own[mode]:.2f}\N{MULTIPLICATION SIGN})" * (name != OWN) for mode in MODES
        )
        rows.append(
            [
                name,
                f"{result['recall']:.3f}",
                f"{1 / result['batch']:,.0f}{batch}",
                f"{1e6 * result['median']:,.0f}{median}",
                f"{1e6 * result['p99']:,.0f}",
                f"{result['bytes'] / 1e9:.2f}",
                f"{result['build_seconds']:.0f}",
                "; ".join(dict.fromkeys(f"`{form}`" for form, _ in result["forms"].values())),
            ]
        )
    header = ["Batch, queries a second", "One query: median, µs", "99th percentile, µs", "Memory, GB"]
    show(["Index", "Recall@10", *header, "Build, CPU s", "Form"], rows)


def plot(by_set: dict[str, Results], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2 + 3 * len(by_set), 5.4), layout="constrained")
    grid = figure.subplots(len(MODES), len(by_set), sharey=True, squeeze=False)
    for column, (name, results) in zip(grid.T, by_set.items(), strict=True):
        column[0].set_title(f"{name}, recall@10 of {results[OWN]['recall']:.3f}")
        shown = {row: result for row, result in results.items() if result and row != OTHER_RELEASE}
        for axes, mode, title in zip(column, MODES, ("in a batch", "one a call"), strict=True):
            speeds = [1e-3 / result[mode] for result in shown.values()]
            bars = axes.barh(list(shown), speeds, color=["C0" if row == OWN else "0.65" for row in shown])
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize="small")
            axes.set(xlabel=f"Thousand queries a second, {title}", xlim=(0, 1.18 * max(speeds)))
    grid[0, 0].invert_yaxis()
    figure.savefig(path, dpi=90)
