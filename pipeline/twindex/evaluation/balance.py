"""How evenly the table spreads the items over its posting lists."""

import numpy as np

from twindex.evaluation.results import Balance
from twindex.numerics import Array
from twindex.search.index import Index


def list_sizes(index: Index) -> Array:
    """(table bits,) the items in each list, without those that have been removed."""
    lists = index.rankings.lists
    return np.array([len(lists.rows_in(list_id)) for list_id in range(lists.count)])


def balance(sizes: Array) -> Balance:
    total = int(sizes.sum())
    return Balance(
        count=len(sizes),
        empty=int((sizes == 0).sum()),
        smallest=int(sizes.min()),
        median=float(np.median(sizes)),
        largest=int(sizes.max()),
        imbalance=float(len(sizes) * np.square(sizes / total).sum()) if total else 1.0,
        percentiles=np.percentile(sizes, np.arange(101), method="nearest").tolist(),
    )
