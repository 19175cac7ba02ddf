"""Draw the tasks of a build of CIFAR-10 as each worker ran them: python -m benchmarks.task_stream FILE.png"""

import sys
import tarfile
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from distributed import get_task_stream
from matplotlib.patches import Patch

import twindex
from benchmarks.measuring import data_folder
from twindex.cluster.local import local_cluster
from twindex.cluster.tracking import stage_of

TITLES = {
    "scan": "scan",
    "compare": "compare, plan",
    "plan": "compare, plan",
    "extract": "extract",
    "segments": "extract",
    "sample": "sample, reduce (PCA)",
    "reduce": "sample, reduce (PCA)",
    "network": "network (the IVF table)",
    "fitness": "fitness (the hasher)",
    "encode": "encode",
    "table": "table (IVF lists)",
    "calibrate": "calibrate",
}


def record() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder, local_cluster(2) as cluster:
        with tarfile.open(data_folder() / "cifar10.tar.gz") as archive:
            archive.extractall(Path(folder, "images"), filter="data")
        with get_task_stream(cluster.client) as stream:
            twindex.build(
                Path(folder, "images"), Path(folder, "x.twx"), client=cluster.client, descriptor="classic"
            )
        return stream.data


def draw(tasks: list[dict], target: str) -> None:
    colours = dict(zip(dict.fromkeys(TITLES.values()), plt.get_cmap("tab10").colors, strict=False))
    spans = [
        (task["worker"], TITLES[stage_of(task["key"])], span["start"], span["stop"])
        for task in tasks
        for span in task["startstops"]
        if span["action"] == "compute"
    ]
    workers, origin = sorted({span[0] for span in spans}), min(span[2] for span in spans)
    figure, axes = plt.subplots(figsize=(11, 2.4), layout="constrained")
    for worker, title, start, stop in spans:
        bar = {"left": start - origin, "color": colours[title], "edgecolor": "white", "linewidth": 0.3}
        axes.barh(workers.index(worker), stop - start, **bar)
    axes.set_yticks(range(len(workers)), [f"Worker {number + 1}" for number in range(len(workers))])
    axes.set(xlabel="Seconds", title="60,000 pictures with the classic descriptor")
    handles = [Patch(color=colour, label=title) for title, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    draw(record(), sys.argv[1])
