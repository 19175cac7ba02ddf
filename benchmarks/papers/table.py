"""The surrogate table beside a k-d tree and a linear scan: python -m benchmarks.papers.table DATA OUT

Jin, Wang and Gedeon (2000) say that their table is more accurate and much faster than tree indexes, which
visit about 60% of the items. Each run draws new queries and a new seed, builds real indexes of the other
items, and searches them on one thread. Labels only judge the results: no index sees them. Speed is per
second of CPU time, with the index already in memory.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import twindex
from twindex import descriptors, images
from twindex.cluster.local import local_cluster
from twindex.descriptors.reduction import fit_reduction
from twindex.numerics.linear import principal_axes

K = 10
MNIST_DIMENSIONS = 40
MNIST_SPLIT = (30_000, 300)  # items, queries
COREL_SPLIT = (800, 200)
MEASURES = {
    "recall": f"Recall@{K}",
    "precision": f"Class precision@{K}",
    "visited": "Share of items visited",
    "speed": "Queries a second",
}

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # items, queries, and the labels of each
Method = tuple[Callable[[], np.ndarray], float]  # the search for (queries, K) rows, and the share it visits


def mnist_splits(data: Path) -> Callable[[np.random.Generator], Split]:
    with np.load(data / "mnist.npz") as file:
        pixels, labels = file["images"].reshape(-1, 28 * 28), file["labels"]

    def draw(rng: np.random.Generator) -> Split:
        items, queries = _two_sets(len(pixels), MNIST_SPLIT, rng)
        sample = pixels[items[:5000]].astype(np.float32)
        axes = principal_axes(sample - sample.mean(axis=0), MNIST_DIMENSIONS)[0]
        return pixels[items] @ axes, pixels[queries] @ axes, labels[items], labels[queries]

    return draw


def corel_splits(data: Path) -> Callable[[np.random.Generator], Split]:
    paths = sorted((data / "corel1k").glob("*/*.jpg"))
    labels = np.array([path.parent.name for path in paths])
    descriptor = descriptors.fit("classic", [], seed=0)
    pictures = []
    for path in paths:
        with path.open("rb") as file:
            pictures.append(images.decode(file, descriptor.side))
    features = descriptor.describe(pictures)

    def draw(rng: np.random.Generator) -> Split:
        items, queries = _two_sets(len(paths), COREL_SPLIT, rng)
        vectors = fit_reduction(features[items], descriptor.blocks, descriptor.dimensions).apply(features)
        return vectors[items], vectors[queries], labels[items], labels[queries]

    return draw


def _two_sets(count: int, sizes: tuple[int, int], rng: np.random.Generator) -> list[np.ndarray]:
    return np.split(rng.permutation(count)[: sum(sizes)], sizes[:1])


def linear_scan(items: np.ndarray, queries: np.ndarray) -> Method:
    halves = np.einsum("ij,ij->i", items, items) / 2
    return lambda: np.argpartition(halves - queries @ items.T, K, axis=1)[:, :K], 1.0


def kd_tree(items: np.ndarray, queries: np.ndarray) -> Method:
    """scipy counts no visits, so count the items of the cells that come closer than the K-th neighbour."""
    tree = cKDTree(items)
    reach = tree.query(queries, K)[0][:, -1] ** 2

    def visits(node, gaps: np.ndarray) -> int:
        """`gaps` is how far each query lies outside the node's cell, along each axis."""
        inside = np.einsum("ij,ij->i", gaps, gaps) <= reach
        if node.split_dim < 0 or not inside.any():
            return node.children * int(inside.sum())
        total, beyond = 0, queries[:, node.split_dim] - node.split
        for child, gap in ((node.lesser, beyond), (node.greater, -beyond)):
            narrowed = gaps.copy()
            narrowed[:, node.split_dim] = np.maximum(gaps[:, node.split_dim], gap)
            total += visits(child, narrowed)
        return total

    outside = np.maximum(np.maximum(tree.mins - queries, queries - tree.maxes), 0)
    return lambda: tree.query(queries, K)[1], visits(tree.tree, outside) / len(items) / len(queries)


def table(path: Path, items: np.ndarray, queries: np.ndarray, rank: str) -> Method:
    """An item counts as visited once, however many of the probed lists hold it."""
    index = twindex.open(path)
    model = index.snapshot.models.table
    filed = model.network.best_lists(model.projection.project(items), model.filed)
    counts = index.rankings.with_work(queries, K, 1).work[:, 0]
    order = model.network.best_lists(model.projection.project(queries), counts.max())
    probed = [lists[:count] for lists, count in zip(order, counts, strict=True)]
    shares = [np.isin(filed, bits).any(axis=1).mean() for bits in probed]
    visited = np.mean(shares) if counts.any() else 1  # an exact search probes no list, and visits every item
    return lambda: index.search(queries, K, rank=rank, threads=1).keys, float(visited)


def one_run(split: Split, seed: int, client) -> dict[str, dict[str, float]]:
    items, queries, item_labels, query_labels = split
    distances = cdist(queries, items)
    reach = np.partition(distances, K - 1, axis=1)[:, K - 1 : K]
    with tempfile.TemporaryDirectory() as folder:
        source, paper, default = (Path(folder, name) for name in ("items.npy", "paper.twx", "default.twx"))
        np.save(source, items)
        for path, settings in ((paper, {"preset": "paper"}), (default, {})):
            # No ranking here reads the public codes, so the cheapest hasher makes them.
            twindex.build(source, path, table=settings, hasher="lsh", seed=seed, client=client)
        methods = {
            "Linear scan": linear_scan(items, queries),
            "k-d tree": kd_tree(items, queries),
            "Paper's table, its ranking": table(paper, items, queries, "surrogate"),
            "Paper's table, re-ranked": table(paper, items, queries, "distance"),
            "Default table": table(default, items, queries, "distance"),
        }
        results = {}
        for name, (search, visited) in methods.items():
            rows = search().astype(np.int64)
            results[name] = {
                "recall": float((np.take_along_axis(distances, rows, axis=1) <= reach).mean()),
                "precision": float((item_labels[rows] == query_labels[:, None]).mean()),
                "visited": visited,
                "speed": len(queries) / _cpu_seconds(search),
            }
    return results


def _cpu_seconds(search: Callable[[], object]) -> float:
    """The mean over enough calls to fill a tenth of a second."""
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < 0.1:
        search()
        calls += 1
    return spent / calls


def summarise(runs: list[dict[str, dict[str, float]]]) -> dict:
    """The mean and the standard deviation over runs, by method and measure."""

    def spread(values: list[float]) -> dict[str, float]:
        return {"mean": float(np.mean(values)), "std": float(np.std(values, ddof=min(1, len(values) - 1)))}

    return {
        method: {measure: spread([run[method][measure] for run in runs]) for measure in MEASURES}
        for method in runs[0]
    }


def draw(results: dict, path: Path) -> None:
    figure = Figure(figsize=(13, 2.8 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), len(MEASURES), sharey=True, squeeze=False)
    for row, (name, result) in zip(grid, results.items(), strict=True):
        methods = result["methods"]
        row[0].set_ylabel(f"{name}\n{result['items']:,} items, {result['dimensions']} dimensions")
        for axes, (measure, title) in zip(row, MEASURES.items(), strict=True):
            means, errors = ([own[measure][part] for own in methods.values()] for part in ("mean", "std"))
            colours = [f"C{place}" for place in range(len(methods))]
            axes.barh(list(methods), means, xerr=errors, color=colours, capsize=3)
            if measure == "speed":
                axes.set(title=title, xscale="log", xlim=(min(means) / 3, max(means) * 3))
            else:
                axes.set(title=title, xlim=(0, 1))
    grid[0, 0].invert_yaxis()
    figure.savefig(path, dpi=110)


def run(data: Path, out: Path, runs: int) -> dict:
    """Write table.png and table.json to `out`, and return the latter's content, by data set."""
    results = {}
    with local_cluster(1) as cluster, threadpool_limits(1):
        for name, splits in (("MNIST", mnist_splits(data)), ("COREL", corel_splits(data))):
            measured = []
            for seed in range(runs):
                split = splits(np.random.default_rng(seed))
                measured.append(one_run(split, seed, cluster.client))
            (items, dimensions), queries = split[0].shape, len(split[1])
            sizes = {"items": items, "dimensions": dimensions, "queries": queries, "runs": runs}
            results[name] = {**sizes, "methods": summarise(measured)}
    out.mkdir(parents=True, exist_ok=True)
    draw(results, out / "table.png")
    (out / "table.json").write_text(json.dumps(results, indent=2) + "\n")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mnist.npz and corel1k")
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    results = run(options.data, options.out, options.runs)
    print("| Data | Method |", " | ".join(MEASURES.values()), "|\n" + "|---" * (2 + len(MEASURES)) + "|")
    for name, result in results.items():
        for method, own in result["methods"].items():
            forms = {measure: ",.0f" if measure == "speed" else ".3f" for measure in own}
            cells = (f"{own[key]['mean']:{form}} ± {own[key]['std']:{form}}" for key, form in forms.items())
            print(f"| {name} | {method} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
