"""The nearest codes, the codes within a radius, and all distances."""

import numpy as np

from twindex.hamming.direct import measure
from twindex.hamming.inputs import as_words, checked_codes, checked_count, pieces
from twindex.numerics import Array, Codes


def distances(codes: Codes, queries: Codes) -> Array:
    codes, queries = checked_codes(codes, queries)
    out = np.empty((len(queries), len(codes)), np.uint16)
    query_words = as_words(queries)
    for start, words in pieces(codes, slice(0, len(codes))):
        for query, row in zip(query_words, out, strict=True):
            measure(words.ravel(), query, row[start : start + len(words)])
    return out


def top_k(codes: Codes, queries: Codes, k: int, *, threads: int | None = None) -> tuple[Array, Array]:
    codes, queries = checked_codes(codes, queries)
    k = min(checked_count("k", k, 1), len(codes))
    found, rows = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.int64)
    for at in range(len(queries)):
        every = distances(codes, queries[at : at + 1])[0]
        rows[at] = np.argsort(every, kind="stable")[:k]
        found[at] = every[rows[at]]
    return found, rows


def within(codes: Codes, queries: Codes, radius: int) -> list[tuple[Array, Array]]:
    codes, queries = checked_codes(codes, queries)
    radius = checked_count("radius", radius, 0)
    results = []
    for at in range(len(queries)):
        every = distances(codes, queries[at : at + 1])[0]
        rows = np.flatnonzero(every <= radius)
        rows = rows[np.argsort(every[rows], kind="stable")]
        results.append((every[rows].astype(np.int32), rows))
    return results
