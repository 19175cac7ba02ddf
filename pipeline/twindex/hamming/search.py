"""The nearest codes, the codes within a radius, and all distances."""

import numpy as np

from twindex.checks import whole_number
from twindex.hamming import direct, sliced
from twindex.hamming.inputs import as_words, checked_codes, pieces
from twindex.hamming.matches import MOST_QUERIES, QUERY_SHIFT, empty_heaps, unpack
from twindex.hamming.threads import run_all, split, thread_count
from twindex.numerics import Array, Codes

# Turning codes into planes pays only when enough queries share it, and enough codes repay their preparation.
_SLICED_QUERIES = 16
_SLICED_CODES = 8192
# Once k is more than this share of the codes, a radix sort of all distances beats a heap.
_SORTED_SHARE = 1 / 64
_HEAP_ENTRIES = 1 << 18
_ROWS_PER_THREAD = 1 << 15
_TABLE_ENTRIES = 1 << 20


def top_k(codes: Codes, queries: Codes, k: int, *, threads: int | None = None) -> tuple[Array, Array]:
    """The k nearest of (n, bytes) uint8 codes to each of (q, bytes) queries.

    Returns int32 distances and int64 rows, each (q, min(k, n)), nearest first and ties by lower row.
    With `threads` None, a large search uses the process's cores, up to NUMBA_NUM_THREADS.
    """
    codes, queries = checked_codes(codes, queries)
    k = min(whole_number("k", k, 1), len(codes))
    threads = thread_count(threads, codes.size * len(queries))
    found, rows = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.int64)
    if found.size:
        search = _by_sorting if k > _SORTED_SHARE * len(codes) else _by_heaps
        search(codes, queries, found, rows, threads)
    return found, rows


def within(codes: Codes, queries: Codes, radius: int) -> list[tuple[Array, Array]]:
    """For each of (q, bytes) uint8 queries, all of the (n, bytes) codes that are at most `radius` bits away.

    Returns q pairs of int32 distances and int64 rows, nearest first and ties by lower row.
    """
    codes, queries = checked_codes(codes, queries)
    radius = min(whole_number("radius", radius, 0), 8 * codes.shape[1])
    results: list[tuple[Array, Array]] = []
    if _slicing_pays(len(codes), len(queries)):
        for part in _batches(len(queries), MOST_QUERIES):
            results += _within_sliced(codes, queries[part], radius)
        return results
    for part in _batches(len(queries), _TABLE_ENTRIES // max(1, len(codes))):
        for every in distances(codes, queries[part]):
            rows = np.flatnonzero(every <= radius)
            rows = rows[np.argsort(every[rows], kind="stable")]
            results.append((every[rows].astype(np.int32), rows))
    return results


def distances(codes: Codes, queries: Codes) -> Array:
    """(q, n) uint16 counts of the bits in which each of (q, bytes) queries and (n, bytes) codes differ."""
    codes, queries = checked_codes(codes, queries)
    table = np.empty((len(queries), len(codes)), np.uint16)
    query_words = as_words(queries)
    for start, words in pieces(codes, slice(0, len(codes))):
        direct.tabulate(words, start, query_words, table)
    return table


def _by_sorting(codes: Codes, queries: Codes, found: Array, rows: Array, threads: int) -> None:
    """Fill (q, k) `found` and `rows` by sorting all distances: the way for a large k."""

    def search(part: slice) -> None:
        table = distances(codes, queries[part])
        rows[part] = np.argsort(table, axis=1, kind="stable")[:, : rows.shape[1]]
        found[part] = np.take_along_axis(table, rows[part], axis=1)

    run_all(search, _batches(len(queries), _TABLE_ENTRIES // len(codes)), threads)


def _by_heaps(codes: Codes, queries: Codes, found: Array, rows: Array, threads: int) -> None:
    """Fill (q, k) `found` and `rows` from one heap for each query and run of codes."""
    k = rows.shape[1]
    # Threads share out the codes before the queries, as then no block is turned into planes twice.
    runs = split(len(codes), max(1, min(threads, len(codes) // _ROWS_PER_THREAD)))
    size = min(MOST_QUERIES, _HEAP_ENTRIES // k, len(queries) // (threads // len(runs)))
    batches = _batches(len(queries), size)
    jobs = [(part, run) for part in batches for run in runs]
    heaps = run_all(lambda job: _fill_heaps(codes, job[1], queries[job[0]], k), jobs, threads)
    for part, own in zip(batches, split(len(jobs), len(batches)), strict=True):
        found[part], rows[part] = unpack(np.sort(np.hstack(heaps[own]), axis=1)[:, :k])


def _fill_heaps(codes: Codes, run: slice, queries: Codes, k: int) -> Array:
    """The (q, k) packed matches, in heap order, that are nearest among the codes in `run`."""
    bits, query_words = 8 * codes.shape[1], as_words(queries)
    heaps = empty_heaps(len(queries), k, bits)
    if _slicing_pays(run.stop - run.start, len(queries)):
        batch = sliced.prepare(queries, query_words, bits + 1)
        for start, words in pieces(codes, run):
            sliced.keep_nearest(words, start, batch, heaps)
    else:
        for start, words in pieces(codes, run):
            direct.keep_nearest(words, start, query_words, heaps)
    return heaps


def _within_sliced(codes: Codes, queries: Codes, radius: int) -> list[tuple[Array, Array]]:
    batch = sliced.prepare(queries, as_words(queries), radius + 1)
    parts = [np.empty(0, np.int64)]
    for start, words in pieces(codes, slice(0, len(codes))):
        parts += sliced.under_bounds(words, start, batch)
    matches = np.concatenate(parts)
    matches.sort()
    ends = np.searchsorted(matches, np.arange(1, len(queries)) << QUERY_SHIFT)
    return [unpack(own) for own in np.split(matches, ends)]


def _slicing_pays(codes: int, queries: int) -> bool:
    return queries >= _SLICED_QUERIES and codes >= _SLICED_CODES


def _batches(count: int, size: int) -> list[slice]:
    """range(count) as even slices of at most `size`."""
    return split(count, -(-count // max(1, size)))
