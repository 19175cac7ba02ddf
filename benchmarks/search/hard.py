"""Small collections whose queries defeat a search that is tuned once, for the average item."""

import numpy as np

from benchmarks.search.real import Arrays, mnist
from twindex.numerics.linear import principal_axes
from twindex.numerics.scaling import unit_rows

ITEMS = 100_000
QUERIES = 1000
FIRST_BUILD = 60_000
"""The rows of `drift` that are indexed first. An update adds the others."""


def clusters() -> Arrays:
    """Well separated clusters of about 100 items, so that most of 1,000 neighbours lie in other clusters."""
    rng = np.random.default_rng(0)
    rows = _around(_normal(rng, ITEMS // 100, 64), ITEMS + QUERIES, 0.3, rng)
    return {"items": rows[:ITEMS], "queries": rows[ITEMS:]}


def hard_cluster() -> Arrays:
    """Tight clusters of about 20 items, and a shapeless cloud that holds 1% of the items and the queries."""
    rng, hard = np.random.default_rng(0), ITEMS // 100
    easy = _around(_normal(rng, ITEMS // 20, 128), ITEMS - hard, 0.1, rng)
    cloud = _around(_normal(rng, 1, 128), hard + QUERIES, 1.0, rng)
    return {"items": rng.permutation(np.vstack([easy, cloud[:hard]])), "queries": cloud[hard:]}


def missing_classes() -> Arrays:
    """The pixels of the digits 0 to 6, and the digits 7 to 9 as queries."""
    (train, labels), (test, test_labels) = mnist()
    items, queries = train[labels < 7], test[test_labels >= 7][:QUERIES]
    return {"items": _flat(items), "queries": _flat(queries)}


def video(embeddings: Arrays) -> Arrays:
    """Scenes of 50 frames, each a slow random walk from one picture's embedding. Queries are new scenes."""
    rng, frames = np.random.default_rng(0), 50
    starts, queries = _reduced(embeddings, ITEMS // frames, 128)
    walks = _normal(rng, len(starts), frames, 128).cumsum(axis=1) * (0.03 * starts.std(axis=0))
    return {"items": (starts[:, None] + walks).reshape(ITEMS, -1), "queries": queries}


def text_like(embeddings: Arrays) -> Arrays:
    """Unit vectors, with a gap between items and queries like that between pictures and phrases in CLIP.

    All items share one direction. A query is an unseen picture, plus as much noise, plus another direction.
    """
    rng = np.random.default_rng(0)
    items, queries = map(unit_rows, _reduced(embeddings, ITEMS // 2, 512))
    directions = unit_rows(_normal(rng, QUERIES + 2, 512))
    return {
        "items": unit_rows(items + directions[-1]),
        "queries": unit_rows(queries + directions[:QUERIES] + 3 * directions[-2]),
    }


def drift(digits: Arrays) -> Arrays:
    """`FIRST_BUILD` digits from 0 to 6, then a third as many from 7 to 9. Queries are more of the latter."""
    old, new = (np.flatnonzero(chosen) for chosen in (digits["classes"] < 7, digits["classes"] >= 7))
    rows = np.concatenate([old[:FIRST_BUILD], new[: FIRST_BUILD // 3]])
    return {"items": digits["items"][rows], "queries": digits["items"][new[-QUERIES:]]}


def inner_product(embeddings: Arrays) -> Arrays:
    """Embeddings of unequal lengths, so that the largest inner products are not the smallest distances."""
    items, queries = _reduced(embeddings, ITEMS, 128)
    return {"items": items * np.exp(0.3 * _normal(np.random.default_rng(0), ITEMS, 1)), "queries": queries}


def _reduced(embeddings: Arrays, count: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` items and `QUERIES` queries, on the items' principal axes."""
    sample = embeddings["items"][:10_000]
    centre = sample.mean(axis=0)
    axes = principal_axes(sample - centre, dimensions)[0]
    return (embeddings["items"][:count] - centre) @ axes, (embeddings["queries"][:QUERIES] - centre) @ axes


def _around(centres: np.ndarray, count: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    return centres[rng.integers(len(centres), size=count)] + spread * _normal(rng, count, centres.shape[1])


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.float32)
