"""Searches among the items with some labels, beside faiss with an id selector and a scan of those rows."""

from contextlib import closing
from dataclasses import replace

from benchmarks.measuring import show
from benchmarks.search.contenders import Contender, Workload
from benchmarks.search.contest import MODES, Entry, OpenPeers, take_turns
from benchmarks.search.datasets import FILTERS, DataSet
from benchmarks.search.own import Built
from benchmarks.search.peers import Form, open_scan

WORKLOAD = Workload(queries=300, calls=300, seconds=0.1, batch_seconds=0.02)
_HIGHEST_RECALL = 0.99  # asked of faiss, so that it still counts where twindex scans exactly

Results = dict[str, dict[str, dict]]
"""By filter, then by "twindex", "unfiltered", "scan" and "faiss": the fields of `Timing`."""


def measure(dataset: DataSet, built: Built, forms: list[Form], rounds: int) -> Results:
    results: Results = {}
    with OpenPeers(dataset) as peers:
        index = peers.enter_context(closing(built.contender(dataset)))
        scanner = peers.enter_context(closing(Contender(open_scan, dataset)))
        for among in FILTERS:
            workload, own, scan = replace(WORKLOAD, among=among), Entry(index), Entry(scanner)
            own.take_turn(workload)
            recall = min(own.timing().recall, _HIGHEST_RECALL)
            faiss = peers.fastest(forms, recall, workload)
            take_turns([own, scan, *faiss.values()], workload, rounds)
            take_turns([unfiltered := Entry(index)], WORKLOAD, rounds)
            timings = {"twindex": own.timing(), "unfiltered": unfiltered.timing(), "scan": scan.timing()}
            if faiss:
                batch, single = (faiss[mode].timing(recall) for mode in MODES)
                timings["faiss"] = single._replace(batch=batch.batch)
            results[among] = {name: timing._asdict() for name, timing in timings.items()}
    return results


def report(results: Results) -> None:
    rows = []
    for among, timings in results.items():
        kind, share = among.split("-")
        own = timings["twindex"]
        rows.append([f"{share} {'at random' if kind == 'random' else 'by class'}", f"{own['recall']:.3f}"])
        for mode in reversed(MODES):
            rows[-1].append(f"{1e6 * own[mode]:,.0f}")
            for peer in (timings.get("faiss"), timings["scan"]):
                rows[-1].append(
                    f"{peer[mode] / own[mode]:.2f}\N{MULTIPLICATION SIGN}" if peer else "Not reached"
                )
        rows[-1].append(f"{own['median'] / timings['unfiltered']['median']:.2f}")
    against = ["Against faiss", "Against a scan"]
    header = [
        "One query, µs",
        *against,
        "In a batch, µs",
        *against,
        "One query's time, over an unfiltered one's",
    ]
    show(["Filter keeps", "Recall@10", *header], rows)
