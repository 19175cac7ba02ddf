"""Shards that unfinished runs left behind. A task marks its shard as done last, so a mark can be trusted."""

from contextlib import suppress
from dataclasses import dataclass

from twindex.errors import StoreError
from twindex.store import documents
from twindex.store.files import Files
from twindex.store.records import Record, StoredArray
from twindex.store.runs import Run, live_leases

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
    marks: list[str]  # of those whose runs have ended


def mark_done(run: Run, shard: int, done: Done) -> None:
    run.files.create(run.work(f"{_PREFIX}{shard}.json"), documents.dump(done))


def find_done(run: Run, shard: int) -> Done | None:
    with suppress(FileNotFoundError):
        return documents.load(run.files, run.work(f"{_PREFIX}{shard}.json"), Done)
    return None


def find_leftovers(files: Files, twindex: str, feature_kind: str) -> Leftovers:
    """What other runs of this release finished, of these features."""
    segments, marks = [], []
    # Whatever cannot be read here only means that its work is done again.
    with suppress(StoreError):
        names = sorted(files.names("work"))
        running = {lease.run for lease in live_leases(files)} if names else set()
        for name in names:
            if found := _marks(Run(files, name), twindex, feature_kind):
                segments.append(joined(list(found.values())))
                marks += [] if name in running else list(found)
    return Leftovers(segments, marks)


def _marks(run: Run, twindex: str, feature_kind: str) -> dict[str, Done]:
    found = {}
    with suppress(StoreError):
        for path in sorted(entry.path for entry in run.files.walk(run.work(""))):
            if path.startswith(run.work(_PREFIX)):
                with suppress(FileNotFoundError, StoreError):
                    done = documents.load(run.files, path, Done)
                    if (done.twindex, done.feature_kind) == (twindex, feature_kind):
                        found[path] = done
    return found


def joined(shards: list[Done]) -> dict[str, StoredArray]:
    """The arrays that the finished shards of one run make up."""
    return {
        name: array.model_copy(
            update={"shards": {at: sums for done in shards for at, sums in done.arrays[name].shards.items()}}
        )
        for name, array in shards[0].arrays.items()
    }
