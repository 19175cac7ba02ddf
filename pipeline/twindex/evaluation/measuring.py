"""An index, measured with a sample of its own items as queries."""

from twindex.evaluation.balance import balance, list_sizes
from twindex.evaluation.labels import by_label
from twindex.evaluation.neighbours import against_exact
from twindex.evaluation.queries import queries_at, query_order
from twindex.evaluation.results import Depth, Evaluation
from twindex.progress import Progress
from twindex.search.index import Index

_DEPTHS = (1, 10, 20, 100)
_NEIGHBOURS = 50  # as in the twin paper; but no more than a tenth of a small collection


def measure(index: Index, progress: Progress) -> Evaluation:
    """Measure recall, the balance of the lists, the codes' quality and, if there are labels, precision."""
    snapshot, others = index.snapshot, len(index) - 1
    depths: list[Depth] = []
    queries, held_out, neighbours, curve, labels = 0, False, 0, None, None
    with index.reading():
        sizes = list_sizes(index)
        if others > 0:
            order = query_order(snapshot)
            # Under four items, a build holds none out.
            queries, held_out = order.held_out or len(index), order.held_out > 0
            ks = sorted({min(k, others) for k in _DEPTHS})
            neighbours = max(1, min(_NEIGHBOURS, others // 10))
            with progress.stage("neighbours", None):
                sample = queries_at(snapshot, order.places[:queries])
                depths, curve = against_exact(index, sample, ks, neighbours)
            with progress.stage("labels", None):
                labels = by_label(index, order, ks, sizes)
    return Evaluation(
        index=snapshot.files.location,
        version=index.version,
        items=len(index),
        bits=index.bits,
        queries=queries,
        held_out=held_out,
        depths=depths,
        lists=balance(sizes),
        neighbours=neighbours,
        curve=curve,
        labels=labels,
    )
