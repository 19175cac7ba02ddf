"""The cost of nightly runs on CIFAR-10, and search after many of them: python -m benchmarks.updates"""

import argparse
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import twindex
from benchmarks.measuring import command, data_folder, show, stage_seconds
from twindex.cluster.local import local_cluster
from twindex.search.queries import QueryReader


class Collection:
    """A folder of the files, with some held back to be added and some to be queries."""

    def __init__(self, folder: Path) -> None:
        self.source, self.queries, self._rng = (
            folder / "cifar10",
            folder / "queries",
            np.random.default_rng(0),
        )
        with tarfile.open(data_folder() / "cifar10.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        self._files = sorted(self.source.rglob("*.jpg"))
        self._rng.shuffle(self._files)
        self.queries.mkdir()
        for number, path in enumerate(self._files[:1000]):
            ImageOps.mirror(Image.open(path)).save(self.queries / f"{number}.jpg")

    def change(self, count: int) -> None:
        """A third each of edits, additions and deletions."""
        for number in range(count):
            path = self._files.pop()
            if number % 3 == 2:
                path.unlink()
            else:
                target = path.with_stem(f"{path.stem}-new") if number % 3 else path
                ImageOps.mirror(Image.open(path)).save(target)
        time.sleep(0.05)


def costs(collection: Collection, index: Path) -> None:
    runs = {"Full build": command("index", collection.source, index, "--descriptor=classic", "--json")}
    for title, count in (("No change", 0), ("1% changed", 600)):
        tries = []
        for _ in range(3):
            collection.change(count)
            tries.append(command("index", collection.source, index, "--json"))
        runs[f"{title}, median of 3"] = sorted(tries, key=lambda run: run.seconds)[1]
    full = runs["Full build"].seconds
    rows = [
        [title, f"{run.seconds:.1f}", f"{run.seconds / full:.1%}", stage_seconds(run.printed)]
        for title, run in runs.items()
    ]
    show(["Run", "Seconds", "Of the full build", "Stages, s"], rows)


def ageing(collection: Collection, index: Path, updates: int) -> None:
    fresh, retrained = index.with_name("fresh.twx"), 0
    with local_cluster(None) as cluster:
        for _ in range(updates):
            collection.change(60)
            retrained += twindex.build(collection.source, index, client=cluster.client).trained
        twindex.build(collection.source, fresh, descriptor="classic", client=cluster.client)
    opened = {"A fresh build": twindex.open(fresh), f"After {updates} updates": twindex.open(index)}
    queries = QueryReader(opened["A fresh build"].snapshot).read(collection.queries).features
    best = dict.fromkeys(opened, np.inf)
    for _ in range(10):
        for title, each in opened.items():
            start = time.perf_counter()
            each.search(queries, threads=1)
            best[title] = min(best[title], time.perf_counter() - start)
    rows = []
    for title, each in opened.items():
        found, true = each.search(queries).rows, each.search(queries, exact=True).rows
        recall = (found[:, :, None] == true[:, None]).any(axis=1).mean()
        segments, ratio = len(each.snapshot.manifest.segments), best[title] / best["A fresh build"]
        rows.append([title, segments, f"{len(queries) / best[title]:,.0f}", f"{ratio:.2f}", f"{recall:.3f}"])
    show(["Index", "Segments", "Queries a second", "Time, against fresh", "Recall@10"], rows)
    print(f"{retrained} of the updates trained again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100, help="of 60 files each; 0 leaves that part out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        collection, index = Collection(Path(folder)), Path(folder) / "cifar.twx"
        costs(collection, index)
        if options.updates:
            ageing(collection, index, options.updates)


if __name__ == "__main__":
    main()
