"""Build and query speed beside faiss, on the same vectors, queries, threads and exact neighbours."""

import shutil
import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import twindex
from benchmarks.measuring import command, show, stage_seconds
from benchmarks.million.curves import Contest, K, Point, front, speed_at

BATCH = 2000
TARGET = 0.95
# Lists, against about twice the root of the size, and codes. All follow a random rotation, which evens out
# the variance that PCA puts in the first dimensions, as PQ needs.
IVF_FORMS = ((1, "PQ64x4fs"), (1, "PQ64x4fsr"), (1, "PQ32x4fsr"), (0.5, "PQ64x4fs"), (2, "PQ64x4fs"))
PROBES = (6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180, 256)
REFINED = (3, 4, 6, 10, 16)
EF_SEARCH = (12, 16, 22, 32, 45, 64, 90, 128, 180, 256, 360, 512)
PEERS = ("faiss IVF-PQ", "faiss HNSW")


def faiss_point(index: faiss.Index, form: str, setting: str) -> Point:
    prepare = partial(faiss.ParameterSpace().set_index_parameters, index, setting)
    return Point(f"{form} {setting}", prepare, lambda queries, _: index.search(queries, K)[1])


def ivf_points(contest: Contest, items: np.ndarray) -> list[Point]:
    points = []
    for share, code in IVF_FORMS:
        lists = int(share * (1 << round(np.log2(2 * len(items) ** 0.5))))
        index = faiss.index_factory(items.shape[1], form := f"RR{items.shape[1]},IVF{lists},{code},RFlat")
        index.train(items[np.random.default_rng(0).permutation(len(items))[: min(64 * lists, 160_000)]])
        index.add(items)
        for factor in REFINED:
            settings = (f"nprobe={probes},k_factor_rf={factor}" for probes in PROBES)
            points += contest.sweep([faiss_point(index, form, setting) for setting in settings])
    return points


def hnsw_points(contest: Contest, items: np.ndarray) -> tuple[list[Point], float]:
    index = faiss.IndexHNSWFlat(items.shape[1], 16)
    index.hnsw.efConstruction = 80
    start = time.perf_counter()
    index.add(items)
    seconds = time.perf_counter() - start
    return contest.sweep([faiss_point(index, "HNSW16", f"efSearch={ef}") for ef in EF_SEARCH]), seconds


def own_points(path: Path) -> list[Point]:
    """The default first, then the same index with a laxer or stricter rule, all through `index.search`."""
    index = twindex.open(path)
    efforts = index.snapshot.manifest.efforts
    tuned = efforts[0]

    def point(step: float) -> Point:
        changes = {"clearance": tuned.clearance + 0.04 * step, "margin": tuned.margin + 0.15 * step}

        def choose() -> None:
            efforts[0] = tuned.model_copy(update=changes)
            index.rankings.rule.cache_clear()

        return Point(
            "clearance {clearance:.2f}, margin {margin:.2f}".format(**changes),
            choose,
            lambda queries, threads: index.search(queries, K, threads=threads).rows,
        )

    return [point(step) for step in (0, -4, -3, -2, -1, 1, 2)]


def compare(name: str, source: Path, queries: np.ndarray, out: Path, cores: int) -> dict:
    shutil.rmtree(path := out / f"{name}.twx", ignore_errors=True)
    built = command("index", source, path, "--json", f"--workers={cores}", memory=True)
    faiss.omp_set_num_threads(cores)
    items = np.load(source)
    contest = Contest(items, np.ascontiguousarray(queries[:BATCH], np.float32))
    hnsw, hnsw_seconds = hnsw_points(contest, items)
    # One timing is noisy, so all that come near the front go on to be timed properly.
    families = {
        family: [point for point in front(points, 1, slack=1.25) if point.recall > 0.88]
        for family, points in zip(PEERS, (ivf_points(contest, items), hnsw), strict=True)
    }
    default, *_ = families["twindex"] = own_points(path)

    rows = []
    for threads in sorted({1, cores}):
        contest.time([point for points in families.values() for point in points], threads, rounds=10)
        at_target = speed_at(families["twindex"], TARGET, threads)
        for recall, ours in ((default.recall, default.speed[threads]), (TARGET, at_target)):
            speeds = (speed_at(families[peer], recall, threads) for peer in PEERS)
            rows.append(
                [threads, f"{recall:.3f}", f"{ours:,.0f}", *(f"{s:,.0f} ({ours / s:.2f}x)" for s in speeds)]
            )
    show(["Threads", "Recall@10", "twindex", *PEERS], rows)
    build = {
        "twindex, s": round(built.seconds, 1),
        "faiss HNSW, s": round(hnsw_seconds, 1),
        "Ratio": round(built.seconds / hnsw_seconds, 2),
        "Reported recall": built.printed["recall"],
        "Default": default.setting,
        "Driver, MB": built.driver_bytes // 10**6,
        "Worker, MB": built.worker_bytes // 10**6,
        "Stages, s": stage_seconds(built.printed),
    }
    show(list(build), [list(build.values())])
    curves = {
        family: [[point.recall, point.speed[1], point.setting] for point in front(points, 1)]
        for family, points in families.items()
    }
    return {"build": build, "default": [default.recall, default.speed[1]], "curves": curves}
