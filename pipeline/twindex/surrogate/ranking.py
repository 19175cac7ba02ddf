"""The paper's ranking of the items that the table returns."""

import numpy as np

from twindex.numerics import Floats

WEIGHTS = (0.75, 0.25)


def surrogate_scores(query_activations: Floats, item_activations: Floats) -> Floats:
    """(n,) scores from 0 to 1, higher first, for (bits,) query and (n, bits) item activations.

    s = 0.75 y0 + 0.25 y1 (section 4), where y0 and y1 are the item's activations on the query's best_lists
    and second best_lists bit. The paper's bit is our list; if there is only one, it has all the weight.
    """
    bits = np.argsort(-query_activations, kind="stable")[: len(WEIGHTS)]
    weights = np.array(WEIGHTS[: len(bits)], np.float32)
    scores: Floats = (item_activations[:, bits] * (weights / weights.sum())).sum(axis=1, dtype=np.float32)
    return scores
