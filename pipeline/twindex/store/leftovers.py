"""Shards of features that unfinished runs left behind, which the next run copies instead of making again.

A task writes its shard of every array first, and a receipt last, so a shard with a receipt is complete.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from twindex.errors import StoreError
from twindex.store import documents
from twindex.store.files import Files
from twindex.store.manifest import Changes
from twindex.store.records import FileSums, Record, StoredArray
from twindex.store.runs import Run, live_leases

_RECEIPT = re.compile(r"done-(\d+)-(\d+)\.json")


class ShardReceipt(Record):
    """What one task wrote: the same shard of each of a segment's arrays."""

    twindex: str
    feature_kind: str
    arrays: dict[str, StoredArray]
    sums: FileSums
    skipped: list[int]  # rows of the segment that hold no item
    problems: dict[str, str]  # why an item was skipped, or could not be read this time, by its key
    unreadable: int  # how many of those could not be read
    extracted: int
    changes: Changes  # `removed` counts the skipped items that were in the index, less the renamed ones
    lost: tuple[str, ...] = ()  # the keys of the skipped items that were in the index, under any key


@dataclass(frozen=True)
class UnfinishedSegment:
    arrays: dict[str, StoredArray]
    shards: list[int]  # those that are complete


@dataclass(frozen=True)
class Leftovers:
    segments: list[UnfinishedSegment]
    receipts: list[str]  # the paths of those whose runs have ended, to be deleted once they are used


def write_receipt(run: Run, segment: int, shard: int, receipt: ShardReceipt) -> None:
    run.files.create(_receipt_path(run, segment, shard), documents.dump(receipt))


def find_receipt(run: Run, segment: int, shard: int) -> ShardReceipt | None:
    with suppress(FileNotFoundError):
        return documents.load(run.files, _receipt_path(run, segment, shard), ShardReceipt)
    return None


def find_leftovers(files: Files, twindex: str, feature_kind: str) -> Leftovers:
    """What other runs of this release finished, of this kind of features.

    Whatever cannot be read here only means that its work is done again.
    """
    segments, receipts = [], []
    with suppress(StoreError):
        names = sorted(files.names("work"))
        running = {lease.run for lease in live_leases(files)} if names else set()
        for run in (Run(files, name) for name in names):
            for segment, shards in sorted(_finished_shards(run).items()):
                receipt = _any_receipt(run, segment, shards)
                if receipt and (receipt.twindex, receipt.feature_kind) == (twindex, feature_kind):
                    segments.append(UnfinishedSegment(receipt.arrays, sorted(shards)))
                    if run.name not in running:
                        receipts += [_receipt_path(run, segment, shard) for shard in shards]
    return Leftovers(segments, receipts)


def _receipt_path(run: Run, segment: int, shard: int) -> str:
    return run.work(f"done-{segment}-{shard}.json")


def _finished_shards(run: Run) -> dict[int, list[int]]:
    """The shards that have a receipt, by the number of their segment in the run."""
    shards = defaultdict(list)
    with suppress(StoreError):
        for match in filter(None, map(_RECEIPT.fullmatch, run.files.names(f"work/{run.name}"))):
            shards[int(match[1])].append(int(match[2]))
    return shards


def _any_receipt(run: Run, segment: int, shards: list[int]) -> ShardReceipt | None:
    for shard in shards:
        with suppress(StoreError):
            return find_receipt(run, segment, shard)
    return None
