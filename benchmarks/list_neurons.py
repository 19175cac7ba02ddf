"""What the twin hasher's stages add to the lists' local codes: python -m benchmarks.list_neurons

Recall@10 of the items with the least estimates from Hamming distance, over all lists, on unseen queries.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measuring import data_folder, show
from twindex.settings.table import TableSettings
from twindex.stages.train import LIST_NEURONS, list_neurons
from twindex.surrogate.frame import fit_frame
from twindex.surrogate.lists import LOCAL_BITS
from twindex.surrogate.training import fit_network, table_bits

ITEMS, QUERIES, KEPT, SEEDS = 20_000, 300, 24, 3
WIDE = {"pool": 2 * LOCAL_BITS, "fast": True}
STAGES = {
    "The pool alone": {},
    "FAST": WIDE,
    "FAST and GA": WIDE | {"ga": True},
    "FAST, PSO and GA": WIDE | {"pso": True, "ga": True},
    "Weight training": {"train_weights": True},
}


def recall(
    points: np.ndarray, queries: np.ndarray, centres: np.ndarray, owners: np.ndarray, neurons: np.ndarray
) -> float:
    offsets, thresholds = points - centres[owners], centres @ neurons
    codes, radii = np.packbits(offsets @ neurons > 0, axis=1).view(np.uint64), np.linalg.norm(offsets, axis=1)
    squares, found = np.square(points).sum(axis=1), 0
    for query in queries:
        own = np.packbits(query @ neurons > thresholds, axis=1).view(np.uint64)[owners]
        angles = np.pi * np.bitwise_count(own ^ codes).sum(axis=1) / LOCAL_BITS
        reach = np.linalg.norm(query - centres, axis=1)[owners]
        kept = np.argpartition(reach**2 + radii**2 - 2 * reach * radii * np.cos(angles), KEPT)[:KEPT]
        found += np.isin(np.argpartition(squares - 2 * points @ query, 10)[:10], kept).sum()
    return found / (10 * len(queries))


def main() -> None:
    digits = np.load(data_folder() / "mnist.npz")["images"].reshape(70_000, -1)
    placed = fit_frame(digits[:ITEMS]).place(np.vstack([digits[:ITEMS], digits[-QUERIES:]]))[0]
    rows = []
    for width in (128, 256):
        points, queries = np.split(np.ascontiguousarray(placed[:, :width]), [ITEMS])
        network, _ = fit_network(points, table_bits(ITEMS), TableSettings())
        owners = network.strongest(points, 1)[:, 0]
        rows.append([f"MNIST, PCA to {width}"])
        for stages in STAGES.values():
            settings = LIST_NEURONS.model_copy(update=stages | {"guard": False})
            fitted = (list_neurons(network, points[:5000], seed, settings) for seed in range(SEEDS))
            rows[-1].append(
                f"{np.mean([recall(points, queries, network.centres, owners, each) for each in fitted]):.3f}"
            )
    show([f"Recall@10 among {KEPT}", *STAGES], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
