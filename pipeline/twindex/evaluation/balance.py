"""How evenly the items are spread over the IVF lists."""

import numpy as np

from twindex.evaluation.results import Balance
from twindex.numerics import Array
from twindex.search.index import Index


def list_sizes(index: Index) -> Array:
    """(lists,) the items in each list, without those that have been removed."""
    lists = index.rankings.lists
    return np.array([len(lists.rows_in(list_id)) for list_id in range(lists.count)])


def balance(sizes: Array) -> Balance:
    """Summarise the (lists,) sizes of the IVF lists."""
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
