"""The neighbour graph against the same queries in one warm process: python -m benchmarks.neighbours X.npy

X.npy holds the items. It is indexed first, unless `--index` names its index.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import twindex
from benchmarks.measuring import command, show, stage_seconds

SAMPLE = 1000
WARM_UP = 20_000


def recall(index: Path, items: np.ndarray, graph: Path, k: int) -> float:
    """Of a sample, against exact search. A neighbour that ties with the true k-th counts as found."""
    rows = np.sort(np.random.default_rng(0).choice(len(items), min(SAMPLE, len(items)), replace=False))
    true = twindex.open(index).search(items[rows], k + 1, exact=True)
    found = pq.read_table(graph, filters=[("key", "in", pa.array(map(str, rows)))]).to_pydict()
    assert found["key"] == [str(row) for row in rows.repeat(k)]
    assert not any(map(str.__eq__, found["key"], found["neighbour"]))
    neighbours = items[np.array(found["neighbour"], np.int64)].reshape(len(rows), k, -1)
    distances = np.linalg.norm(neighbours.astype(np.float64) - items[rows][:, None], axis=2)
    return float(np.mean(distances <= true.distances[:, -1:] * (1 + 1e-9)))


def warm_seconds(index: Path, items: np.ndarray, k: int, cores: int) -> float:
    """One call of `search` for all items, once the index is in memory. Each finds itself too."""
    opened = twindex.open(index)
    opened.search(items[:: max(1, len(items) // WARM_UP)], k + 1, threads=cores)
    start = time.perf_counter()
    opened.search(items, k + 1, threads=cores)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=Path, metavar="X.npy")
    parser.add_argument("--index", type=Path, help="an index of X.npy, by L2 distance")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    items, k, cores = np.load(options.items), options.k, options.cores
    with tempfile.TemporaryDirectory() as folder:
        index, graph = options.index or Path(folder, "items.twx"), Path(folder, "graph.parquet")
        if not options.index:
            command("index", options.items, index, "--json")
        warm = warm_seconds(index, items, k, cores)
        job = command("neighbours", index, graph, "-k", k, "--workers", cores, "--json", memory=True)
        figures = {
            "Items": f"{len(items):,}",
            f"Recall@{k}": f"{recall(index, items, graph, k):.3f}",
            "Seconds": f"{job.seconds:.1f}",
            "Warm process, s": f"{warm:.1f}",
            "Ratio": f"{job.seconds / warm:.2f}",
            "Driver and scheduler, MB": job.driver_bytes >> 20,
            "Largest worker, MB": job.worker_bytes >> 20,
            "File, MB": graph.stat().st_size >> 20,
            "Stages, s": stage_seconds(job.printed),
        }
    show(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()
