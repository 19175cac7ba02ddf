"""Build and query speed beside faiss, on the same vectors, queries, threads and exact neighbours."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import twindex
from benchmarks.measuring import command, show, stage_seconds
from twindex.store.manifest import Effort

K = 10
BATCH = 2000
TARGET = 0.95
ENOUGH = 0.988
# A random rotation evens out the variance that PCA puts in the first dimensions, which helps PQ.
IVF_FORMS = ("IVF{},PQ64x4fsr,RFlat", "RR128,IVF{},PQ64x4fsr,RFlat", "RR128,IVF{},PQ64x4fs,RFlat")
PROBES = (4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180, 256)
REFINED = (2, 3, 4, 6, 10, 16)
EF_SEARCH = (12, 16, 22, 32, 45, 64, 90, 128, 180, 256, 360, 512)

Search = Callable[[np.ndarray, int], np.ndarray]  # queries and threads to rows


@dataclass
class Point:
    setting: str
    search: Search
    recall: float
    speed: dict[int, float] = field(default_factory=dict)  # queries a second, by threads


class Contest:
    def __init__(self, items: np.ndarray, queries: np.ndarray) -> None:
        self.queries = queries
        self.true = faiss.knn(queries, items, K)[1]

    def point(self, setting: str, search: Search) -> Point:
        start = time.perf_counter()
        found = search(self.queries, 1)
        speed = {1: len(found) / (time.perf_counter() - start)}
        return Point(
            setting, search, float((found[:, :, None] == self.true[:, None]).any(axis=1).mean()), speed
        )

    def sweep(self, searches: dict[str, Search]) -> list[Point]:
        """In order of effort, until more of it would not help."""
        points: list[Point] = []
        for setting, search in searches.items():
            points.append(self.point(setting, search))
            flat = len(points) > 2 and points[-1].recall < points[-2].recall + 0.002
            if points[-1].recall > ENOUGH or flat:
                break
        return points

    def retime(self, points: list[Point], threads: int, rounds: int) -> None:
        """The best of several rounds in which all take turns."""
        for point in points:
            point.speed[threads] = 0
        for _ in range(rounds):
            for point in points:
                start = time.perf_counter()
                point.search(self.queries, threads)
                point.speed[threads] = max(
                    point.speed[threads], len(self.queries) / (time.perf_counter() - start)
                )


def front(points: list[Point], threads: int, slack: float = 1.0) -> list[Point]:
    """By recall: the points that no more accurate one outruns by more than `slack` times."""
    kept, fastest = [], 0.0
    for point in sorted(points, key=lambda point: -point.recall):
        if point.speed[threads] * slack > fastest:
            kept.append(point)
        fastest = max(fastest, point.speed[threads])
    return kept[::-1]


def speed_at(points: list[Point], recall: float, threads: int) -> float:
    """Interpolated on the front. Past its end, the most accurate setting's speed: in the peer's favour."""
    best = front(points, threads)
    return float(
        np.exp(np.interp(recall, [p.recall for p in best], [np.log(p.speed[threads]) for p in best]))
    )


def faiss_search(index: faiss.Index, parameters: str, queries: np.ndarray, threads: int) -> np.ndarray:
    faiss.ParameterSpace().set_index_parameters(index, parameters)
    with threadpool_limits(threads):
        faiss.omp_set_num_threads(threads)
        return index.search(queries, K)[1]


def ivf_points(contest: Contest, items: np.ndarray, cores: int) -> list[Point]:
    lists, points = 1 << round(np.log2(2 * len(items) ** 0.5)), []
    for form in IVF_FORMS:
        faiss.omp_set_num_threads(cores)
        index = faiss.index_factory(items.shape[1], form.format(lists))
        index.train(items[np.random.default_rng(0).permutation(len(items))[: 64 * lists]])
        index.add(items)
        for factor in REFINED:
            settings = [f"nprobe={probes},k_factor_rf={factor}" for probes in PROBES]
            points += contest.sweep(
                {f"{form.format(lists)} {each}": partial(faiss_search, index, each) for each in settings}
            )
    return points


def hnsw_points(contest: Contest, items: np.ndarray, cores: int) -> tuple[list[Point], float]:
    faiss.omp_set_num_threads(cores)
    index = faiss.IndexHNSWFlat(items.shape[1], 16)
    index.hnsw.efConstruction = 80
    start = time.perf_counter()
    index.add(items)
    seconds = time.perf_counter() - start
    settings = [f"efSearch={ef}" for ef in EF_SEARCH]
    return contest.sweep({each: partial(faiss_search, index, each) for each in settings}), seconds


def own_points(contest: Contest, path: Path) -> tuple[Point, list[Point]]:
    """The default through the public `search`, and the same index with less and more effort."""
    index = twindex.open(path)
    tuned = index.rankings.effort(K)

    def default(queries: np.ndarray, threads: int) -> np.ndarray:
        return index.search(queries, K, threads=threads).rows

    def scaled(share: float, queries: np.ndarray, threads: int) -> np.ndarray:
        effort = Effort(k=K, probes=round(share * tuned.probes), shortlist=round(share * tuned.shortlist))
        return index.rankings.with_effort(queries, effort, threads)[1]

    shares = (0.5, 0.65, 0.8, 1.0, 1.4, 2.0)
    points = [contest.point(f"{share} x default", partial(scaled, share)) for share in shares]
    return contest.point(f"{tuned.probes} probes, shortlist {tuned.shortlist}", default), points


def compare(name: str, source: Path, queries: np.ndarray, out: Path, cores: int) -> dict:
    path = out / f"{name}.twx"
    shutil.rmtree(path, ignore_errors=True)
    built = command("index", source, path, "--json", f"--workers={cores}", memory=True)
    items = np.load(source)
    contest = Contest(items, np.ascontiguousarray(queries[:BATCH], np.float32))
    default, own = own_points(contest, path)
    hnsw, hnsw_seconds = hnsw_points(contest, items, cores)
    families = {"twindex": own, "faiss IVF-PQ": ivf_points(contest, items, cores), "faiss HNSW": hnsw}
    families = {
        family: [point for point in front(points, 1, slack=1.1) if point.recall > 0.88] or points[-1:]
        for family, points in families.items()
    }
    rows = []
    for threads in sorted({1, cores}):
        contest.retime([default, *(point for points in families.values() for point in points)], threads, 4)
        for recall, ours in (
            (default.recall, default.speed[threads]),
            (TARGET, speed_at(families["twindex"], TARGET, threads)),
        ):
            peers = [speed_at(families[peer], recall, threads) for peer in ("faiss IVF-PQ", "faiss HNSW")]
            rows.append(
                [
                    name,
                    threads,
                    f"{recall:.3f}",
                    f"{ours:,.0f}",
                    *(f"{peer:,.0f} ({ours / peer:.2f}x)" for peer in peers),
                ]
            )
    show(["Data", "Threads", "Recall@10", "twindex", "faiss IVF-PQ", "faiss HNSW"], rows)
    show(
        [
            "Data",
            "twindex build, s",
            "faiss HNSW build, s",
            "Ratio",
            "Reported recall",
            "Default",
            "Stages, s",
        ],
        [
            [
                name,
                f"{built.seconds:.1f}",
                f"{hnsw_seconds:.1f}",
                f"{built.seconds / hnsw_seconds:.2f}",
                f"{built.printed['recall']:.3f}",
                default.setting,
                stage_seconds(built.printed),
            ]
        ],
    )
    return {
        "build_seconds": {"twindex": built.seconds, "faiss HNSW": hnsw_seconds},
        "memory": {"driver": built.driver_bytes, "worker": built.worker_bytes},
        "default": [default.recall, default.speed[1]],
        "curves": {
            family: [[p.recall, p.speed[1], p.setting] for p in front(points, 1)]
            for family, points in families.items()
        },
    }


def plot(results: dict[str, dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(results), 3.6), layout="constrained")
    for axes, (name, result) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for family, curve in result["curves"].items():
            axes.plot([point[0] for point in curve], [point[1] for point in curve], ".-", label=family)
        axes.plot(*result["default"], "k*", markersize=11, label="twindex, default")
        axes.set(title=name, xlabel="Recall@10", ylabel="Queries a second, one thread", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)
