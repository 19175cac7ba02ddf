"""Rerun the papers' experiments and draw them. TWINDEX_DATA names the folder of data sets.

Each finished run is kept in the output folder and not repeated. Empty the folder after changing the code.
"""

import argparse
import importlib
import os
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.papers import experiments, figures
from benchmarks.papers.datasets import DataSets
from benchmarks.papers.results import cached, markdown, summarise, write_json

EXPERIMENTS = {
    "hashers": (experiments.hashers, figures.curves),
    "supervision": (experiments.supervision, figures.by_length),
    "corel": (experiments.corel, figures.curves),
    "classes": (experiments.classes, figures.bars),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", choices=[*EXPERIMENTS, "table"])
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out/papers"))
    options = parser.parse_args()
    data, out, runs = Path(os.environ.get("TWINDEX_DATA", "")), options.out, options.runs
    if not (data / "mnist.npz").is_file():
        parser.error("set TWINDEX_DATA to the folder with mnist.npz, cifar10.tar.gz and corel1k")
    if runs < 1:
        parser.error("--runs must be at least 1")

    sets = DataSets(data, out / "features")
    for name, (measure, draw) in EXPERIMENTS.items():
        if options.only in (None, name):
            with threadpool_limits(1):
                records = [
                    cached(out / name / f"{run}.json", partial(measure, sets, run)) for run in range(runs)
                ]
            summary = summarise(records)
            write_json(out / f"{name}.json", summary)
            draw(summary).savefig(out / f"{name}.png", dpi=80)
            print(f"## {name}: mean ± deviation of {runs} runs\n\n{markdown(summary)}", flush=True)
    if options.only in (None, "table"):
        table = importlib.import_module("benchmarks.papers.table")  # late: only this one needs Dask
        cached(out / "table" / f"{runs}-runs.json", partial(table.run, data, out, runs))
        print(f"## table: see {out / 'table.json'} and {out / 'table.png'}")


if __name__ == "__main__":
    main()
