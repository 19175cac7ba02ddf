"""Does a network choose a query's IVF lists better than a rule? python -m benchmarks.papers.probing

Each method gives every (query, list) pair a priority, and a query probes the lists over a threshold. So a
method decides both which lists and how many. It is judged by the entries that it scans, on average, to reach
the lists of 97% of the ten nearest neighbours. Nothing is timed. It needs PyTorch, and TWINDEX_DATA for
the data sets of benchmarks.search.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import faiss
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.measuring import show
from benchmarks.search.catalogue import Catalogue
from twindex.numerics.projection import fit_projection
from twindex.surrogate import tuning
from twindex.surrogate.clusters import Clusters, fit_clusters
from twindex.surrogate.network import QuantizerNetwork
from twindex.surrogate.training import PRODUCTS_PER_ENTRY, default_list_count

K = 10
RECALL = 0.97
ITEMS, TRAINING_QUERIES, DIMENSIONS = 100_000, 40_000, 128
BASELINE = "Distance rule"
_CANDIDATES = 64  # the lists that a network is trained on, and charged for scoring
_STEPS, _BATCH, _RATE = 1500, 256, 0.01
_GEOMETRY_UNITS = 16


@dataclass(frozen=True)
class Queries:
    points: np.ndarray  # (q, D)
    neighbours: np.ndarray  # (q, K) rows
    reach: np.ndarray  # (q, 1): the squared distance to the K-th neighbour

    @classmethod
    def among(cls, items: np.ndarray, points: np.ndarray) -> "Queries":
        distances, rows = faiss.knn(points, items, K)
        return cls(points, rows, np.maximum(distances[:, -1:], 1e-9))


@dataclass(frozen=True)
class Lists:
    """The items as one method files them."""

    items: np.ndarray  # (n, D)
    centroids: np.ndarray  # (lists, D)
    assignments: np.ndarray  # (n,)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.assignments, minlength=len(self.centroids))

    @cached_property
    def spreads(self) -> np.ndarray:
        """(lists,) the mean squared distance from a list's items to its centroid."""
        squares = np.square(self.items - self.centroids[self.assignments]).sum(axis=1)
        return (np.bincount(self.assignments, squares, len(self.sizes)) / self.sizes.clip(1)).astype(
            np.float32
        )

    def distances(self, points: np.ndarray) -> np.ndarray:
        """(q, lists) squared distances to the centroids."""
        return faiss.pairwise_distances(points, self.centroids).clip(1e-9)

    def hits(self, queries: Queries) -> np.ndarray:
        """(q, lists) how many of a query's neighbours each list holds."""
        counts = np.zeros((len(queries.points), len(self.centroids)), np.float32)
        np.add.at(counts, (np.arange(len(counts))[:, None], self.assignments[queries.neighbours]), 1)
        return counts

    def geometry(self, queries: Queries, chosen: np.ndarray | None = None) -> np.ndarray:
        """(q, m, 8) what a search knows of (q, m) chosen lists, or of all, before it scans them.

        Lengths are relative to the query's reach. The first value is that of the distance rule, the second
        the logarithm of the list's rank, and the third the distance to its border with the nearest list.
        """
        distances, reach = self.distances(queries.points), queries.reach
        if chosen is None:
            chosen = np.broadcast_to(np.arange(len(self.sizes)), distances.shape)
        nearest, least = distances.argmin(axis=1, keepdims=True), distances.min(axis=1, keepdims=True)
        gaps = np.take_along_axis(distances, chosen, axis=1) - least
        apart = self.distances(self.centroids)[nearest, chosen]
        values = (
            gaps / reach,
            np.log1p(np.take_along_axis(distances.argsort().argsort(), chosen, axis=1), dtype=np.float32),
            gaps / np.sqrt((apart + 1e-6) * reach),
            np.log1p(apart / reach),
            np.log1p(least / reach),
            np.log1p(self.spreads[chosen] / reach),
            np.log1p(self.spreads[nearest] / reach),
            np.log(self.sizes.clip(1) / self.sizes.mean())[chosen],
        )
        return np.stack(np.broadcast_arrays(*values), axis=2, dtype=np.float32)

    def curve(self, queries: Queries, priorities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Falling thresholds, and at each the mean recall and the mean entries scanned."""
        order, count = np.argsort(-priorities, axis=None), len(priorities)
        recalls = self.hits(queries).ravel()[order].cumsum(dtype=np.float64) / (count * K)
        return priorities.ravel()[order], recalls, self.sizes[order % len(self.sizes)].cumsum() / count


def rule(geometry, rank_weight: float = 0):
    """The untrained priorities, from `Lists.geometry`. With a weight of 0, this is the distance rule."""
    return -geometry[..., 0] - rank_weight * geometry[..., 1]


class Router(torch.nn.Module):
    """Predicts the logarithm of the neighbours that a list holds for each of its entries.

    A small network, which all lists share, reads `Lists.geometry`. With `hidden` units, the hybrid network's
    own path is added: from the query, through a hidden layer, to one output for each list.
    """

    def __init__(self, lists: Lists, hidden: int) -> None:
        super().__init__()
        count, width = lists.centroids.shape
        linear, relu = torch.nn.Linear, torch.nn.ReLU()
        self.shared = torch.nn.Sequential(linear(8, _GEOMETRY_UNITS), relu, linear(_GEOMETRY_UNITS, 1))
        self.own = hidden and torch.nn.Sequential(linear(width, hidden), relu, linear(hidden, count))
        self.products = _CANDIDATES * (9 * _GEOMETRY_UNITS + hidden) + width * hidden

    def forward(self, points: torch.Tensor, geometry: torch.Tensor, chosen: torch.Tensor | None = None):
        scores = self.shared(geometry)[..., 0] + 4 * rule(geometry, 0.25) - 3  # it starts from the rule
        if not self.own:
            return scores
        return scores + (self.own(points) if chosen is None else self.own(points).gather(1, chosen))


def train_routers(lists: Lists, queries: Queries, widths: tuple[int, ...]) -> Iterator[Router]:
    """A router for each width of the hidden layer, by the Poisson loss on each list's count of neighbours.

    A query is trained on its nearest lists, and on a few of the others.
    """
    ranks = np.r_[: _CANDIDATES - 16, np.geomspace(_CANDIDATES - 16, len(lists.sizes) - 1, 16).astype(int)]
    chosen = np.argsort(lists.distances(queries.points), axis=1)[:, ranks]
    hits = np.take_along_axis(lists.hits(queries), chosen, axis=1)
    log_sizes = np.log(lists.sizes.clip(1), dtype=np.float32)[chosen]
    *inputs, hits, log_sizes = map(
        torch.tensor, (queries.points, lists.geometry(queries, chosen), chosen, hits, log_sizes)
    )
    for hidden in widths:
        torch.manual_seed(0)
        router = Router(lists, hidden)
        optimizer = torch.optim.AdamW(router.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=_STEPS)
        for rows in torch.randint(len(hits), (_STEPS, _BATCH)):
            expected = router(*(each[rows] for each in inputs)) + log_sizes[rows]
            optimizer.zero_grad()
            torch.nn.functional.poisson_nll_loss(expected.clamp(min=-30), hits[rows]).backward()
            optimizer.step()
            schedule.step()
        yield router.requires_grad_(False)


def fine_tuned(items: np.ndarray, clusters: Clusters, steps: int) -> QuantizerNetwork:
    """The hybrid network that `table.steps` trains. It also decides where the items are filed."""
    examples = tuning.make_examples(items, clusters, clusters.cells[clusters.assignments])
    start = tuning.start_network(items, clusters.centroids)
    weights, _ = tuning.fine_tune(start, clusters.nearby, examples, steps, np.random.default_rng(0))
    return tuning.networks(weights, clusters.centroids)[1]


def compare(items: np.ndarray, training: np.ndarray, *tests: np.ndarray) -> dict[str, dict[str, float]]:
    """By method, on held-out and on unfamiliar test queries: see `judge`."""
    projection = fit_projection(items[:10_000], DIMENSIONS)
    items = projection.project(items)
    training, *tests = (Queries.among(items, projection.project(each)) for each in (training, *tests))
    clusters = fit_clusters(items, default_list_count(len(items)), np.random.default_rng(0))

    def filed_by(network: QuantizerNetwork) -> Lists:
        return Lists(items, clusters.centroids, network.best_lists(items, 1)[:, 0])

    def judge(lists: Lists, priorities: list[np.ndarray], products: int = 0) -> dict[str, float]:
        """Entries scanned at `RECALL`, the network's cost in entries, and the recall that unfamiliar queries
        get at the threshold of the held-out ones."""
        held_out, unfamiliar = map(lists.curve, tests, priorities)
        threshold = held_out[0][np.searchsorted(held_out[1], RECALL)]
        return {
            "held out": np.interp(RECALL, *held_out[1:]),
            "unfamiliar": np.interp(RECALL, *unfamiliar[1:]),
            "network": products / PRODUCTS_PER_ENTRY,
            "unfamiliar recall": np.interp(-threshold, -unfamiliar[0], unfamiliar[1]),
        }

    lists = filed_by(QuantizerNetwork.nearest(clusters.centroids))
    geometries = [lists.geometry(queries) for queries in tests]
    results = {
        BASELINE: judge(lists, [rule(each) for each in geometries]),
        "Fixed probes": judge(lists, [-each[..., 1] for each in geometries]),
    }
    for weight in (0.1, 0.25):
        results[f"Rule with rank, β = {weight}"] = judge(lists, [rule(each, weight) for each in geometries])
    for steps in (100, 1000):
        network = fine_tuned(items, clusters, steps)
        scores = [network.scores(queries.points) for queries in tests]
        gaps = [(s - s.max(axis=1, keepdims=True)) / q.reach for s, q in zip(scores, tests, strict=True)]
        products = network.hidden_weights.size + network.hidden_out.size
        results[f"Hybrid network, {steps:,} steps"] = judge(filed_by(network), gaps, products)
    widths = 0, 32, 128
    for hidden, router in zip(widths, train_routers(lists, training, widths), strict=True):
        inputs = zip(tests, geometries, strict=True)
        scores = [router(torch.tensor(q.points), torch.tensor(geometry)).numpy() for q, geometry in inputs]
        name = f"Router, {hidden} hidden units" if hidden else "Router, geometry only"
        results[name] = judge(lists, scores, router.products)
    return results


def collections(catalogue: Catalogue) -> Iterator[tuple[str, tuple[np.ndarray, ...]]]:
    """By name: the items, more rows like them to train on, held-out queries and unfamiliar ones."""

    def split(rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows[: ITEMS + TRAINING_QUERIES], [ITEMS])

    wide, digits = catalogue["wide"], catalogue["digits"]
    yield "Embeddings", (*split(wide["items"]), wide["queries"], wide["unfamiliar"])
    known = digits["classes"] < 7
    rows = digits["items"][known]
    yield "Digits", (*split(rows), rows[-2000:], digits["items"][~known][:1000])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out/search"), help="of the data sets")
    out, rows = parser.parse_args().out, []
    for name, arrays in collections(Catalogue(out, out)):
        results = compare(*arrays)
        base = results[BASELINE]
        for method, own in results.items():
            rows.append(
                [
                    name,
                    method,
                    f"{own['held out']:,.0f}",
                    f"{own['held out'] / base['held out'] - 1:+.0%}",
                    f"{(own['held out'] + own['network']) / base['held out'] - 1:+.0%}",
                    f"{(own['unfamiliar'] + own['network']) / base['unfamiliar'] - 1:+.0%}",
                    f"{own['unfamiliar recall']:.3f}",
                ]
            )
    header = ["Entries", "Change", "With the network's cost", "The same, unfamiliar", "Unfamiliar recall"]
    show(["Data", "Method", *header], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
