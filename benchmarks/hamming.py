"""Exhaustive Hamming top-10 beside faiss's IndexBinaryFlat, one thread each: python -m benchmarks.hamming

docs/benchmarks.md says how to hold both to AVX2.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np

from twindex import hamming

K = 10
CASES = [(256, "random"), (256, "clustered"), (256, "repeated"), (64, "random"), (1024, "random")]


def make_codes(kind: str, rows: int, bits: int) -> np.ndarray:
    """Uniform codes; codes with an eighth of their bits off one of 1,000 centres; or 100 codes repeated."""
    rng = np.random.default_rng(0)

    def uniform(count: int) -> np.ndarray:
        return rng.integers(256, size=(count, bits // 8), dtype=np.uint8)

    if kind == "random":
        return uniform(rows)
    if kind == "repeated":
        return uniform(100)[rng.integers(100, size=rows)]
    return uniform(1000)[rng.integers(1000, size=rows)] ^ (uniform(rows) & uniform(rows) & uniform(rows))


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def compare(codes: np.ndarray, queries: np.ndarray, repeats: int) -> dict:
    """The best CPU time of each side, taking turns, after checking that they agree."""
    peer = faiss.IndexBinaryFlat(8 * codes.shape[1])
    peer.add(codes)
    sides = {
        "twindex": lambda: hamming.top_k(codes, queries, K, threads=1),
        "faiss": lambda: peer.search(queries, K),
    }
    np.testing.assert_array_equal(sides["twindex"]()[0], sides["faiss"]()[0])
    ours, theirs = np.min([[cpu_seconds(call) for call in sides.values()] for _ in range(repeats)], axis=0)
    return {"twindex_ms": 1e3 * ours, "faiss_ms": 1e3 * theirs, "speedup": theirs / ours}


def run(rows: int = 1_000_000, queries: int = 500, repeats: int = 3) -> list[dict]:
    faiss.omp_set_num_threads(1)
    results = []
    for bits, kind in CASES:
        codes = make_codes(kind, rows + queries, bits)
        for count, turns in ((queries, repeats), (1, 10 * repeats)):
            timing = compare(codes[:rows], codes[rows : rows + count], turns)
            results.append({"rows": rows, "bits": bits, "codes": kind, "queries": count, **timing})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    results = run(options.rows, options.queries, options.repeats)
    print("| Bits | Codes | Queries | twindex, ms | faiss, ms | Speed-up |\n|---|---|---|---|---|---|")
    for result in results:
        line = "| {bits} | {codes} | {queries} | {twindex_ms:.1f} | {faiss_ms:.1f} | {speedup:.1f} |"
        print(line.format(**result))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
