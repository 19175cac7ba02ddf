"""True recall beside the reported one, at many k, for ordinary queries and for hard ones."""

import time
from typing import NamedTuple

import numpy as np

import twindex
from benchmarks.measuring import show
from benchmarks.search.datasets import DataSet, K, recall
from benchmarks.search.hard import FIRST_BUILD
from benchmarks.search.own import Built

KS = (1, 3, 10, 30, 100, 150, 400, 1000)
_FEWEST_QUERIES = 200
_NEIGHBOURS = 20_000  # sought at each k, if there are queries enough
_ALONE = 20  # queries that are also searched one at a time


class Case(NamedTuple):
    title: str
    dataset: str
    queries: str = "queries"
    first_rows: int | None = None  # see `Builder.index`


_ORDINARY = (
    Case("Ordinary, on `digits`", "digits"),
    Case("Ordinary, on `jpegs`", "jpegs"),
    Case("Ordinary, on `wide`", "wide"),
    Case("COREL's photos, on `wide`", "wide", "unfamiliar"),
)
_HARD = (
    Case("Clusters of about 100 items", "clusters"),
    Case("From a hard cluster that is 1% of the items", "hard-cluster"),
    Case("Digits of classes that the index lacks", "missing-classes"),
    Case("New scenes, among video frames", "video"),
    Case("Text-like, on image-like vectors", "text-like"),
    Case("Of new classes, which an update added", "drift", first_rows=FIRST_BUILD),
    Case("By inner product, on unequal lengths", "inner-product"),
)
CASES = {"ordinary": _ORDINARY, "hard": _HARD}


def measure(dataset: DataSet, built: Built, case: Case) -> dict:
    """The `reported` recall; by k, the `true` one and the CPU `seconds` of a query; and `repeatable`.

    That says whether queries get the same results alone, in a batch, and in a batch on two threads.
    """
    index, queries = twindex.open(built.path), np.array(dataset[case.queries])
    true, seconds = {}, {}
    index.search(queries[:_FEWEST_QUERIES], K)
    for k in KS:
        some, start = queries[: max(_FEWEST_QUERIES, _NEIGHBOURS // k)], time.process_time()
        keys = index.search(some, k, threads=1).keys
        seconds[k] = (time.process_time() - start) / len(some)
        true[k] = recall(keys.astype(np.int64), dataset.neighbours(case.queries))
        if k == K:
            alone = np.vstack([index.search(query, k).keys for query in some[:_ALONE, None]])
            repeatable = (alone == keys[:_ALONE]).all() and (
                index.search(some, k, threads=2).keys == keys
            ).all()
    return {"reported": index.recall, "true": true, "seconds": seconds, "repeatable": bool(repeatable)}


def report(results: dict[str, dict]) -> None:
    """`results` are those of `measure` by title, as JSON gives them back."""
    rows = [
        [
            title,
            f"{result['reported']:.3f}",
            *(f"{share:.3f}" for share in result["true"].values()),
            f"{1e6 * result['seconds'][str(K)]:,.0f}",
        ]
        for title, result in results.items()
    ]
    show(["Queries", "Reported", f"k = {KS[0]}", *(f"{k:,}" for k in KS[1:]), f"µs at k = {K}"], rows)
    varying = [title for title, result in results.items() if not result["repeatable"]]
    print(f"Results that depend on the batch or the threads: {'; '.join(varying) or 'none'}.\n")
