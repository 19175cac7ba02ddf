"""Shards that unfinished runs left behind. A task marks its shard as done last, so a mark can be trusted."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from twindex.errors import StoreError
from twindex.store import documents
from twindex.store.files import Files
from twindex.store.records import Record, StoredArray
from twindex.store.runs import Run

_PREFIX = "done-"


class Done(Record):
    """One finished shard of each of a segment's arrays."""

    twindex: str
    feature_kind: str
    arrays: dict[str, StoredArray]  # each with that shard alone
    skipped: dict[int, str]  # by row of the segment: why its content is of no use
    unreadable: dict[int, str]  # why it could not be read this time
    extracted: int


@dataclass(frozen=True)
class Leftovers:
    segments: list[dict[str, StoredArray]]  # with their finished shards only
    marks: list[str]


def mark_done(run: Run, shard: int, done: Done) -> None:
    run.files.create(run.work(f"{_PREFIX}{shard}.json"), documents.dump(done))


def find_done(run: Run, shard: int) -> Done | None:
    with suppress(FileNotFoundError):
        return documents.load(run.files, run.work(f"{_PREFIX}{shard}.json"), Done)
    return None


def find_leftovers(files: Files, twindex: str, feature_kind: str) -> Leftovers:
    """What other runs of this release finished, of these features."""
    marks = sorted(
        entry.path for entry in files.walk("work") if entry.path.rpartition("/")[2].startswith(_PREFIX)
    )
    by_run: dict[str, list[Done]] = defaultdict(list)
    for path in marks:
        # A mark that is gone, damaged or from a later format only means that its work is done again.
        with suppress(FileNotFoundError, StoreError):
            done = documents.load(files, path, Done)
            if (done.twindex, done.feature_kind) == (twindex, feature_kind):
                by_run[path.rpartition("/")[0]].append(done)
    return Leftovers([joined(shards) for shards in by_run.values()], marks)


def joined(shards: list[Done]) -> dict[str, StoredArray]:
    """The arrays that the finished shards of one run make up."""
    return {
        name: array.model_copy(
            update={"shards": {at: sums for done in shards for at, sums in done.arrays[name].shards.items()}}
        )
        for name, array in shards[0].arrays.items()
    }
