"""An item's thumbnail, made on request from its original, as long as that is what was indexed.

A compressed tar or a large Parquet row group is a stream, which can be read only from its start. One stream
is read at a time, and that pass also makes the thumbnails of the other results that a client was given.
"""

import threading
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from twindex.deduplication.originals import archive_of
from twindex.images import Decode
from twindex.reports.thumbnails import Originals, Thumbnail
from twindex.search.index import Index
from twindex.server import limits
from twindex.server.answers import Answers
from twindex.server.limits import Refusal

SIDE = 384  # a card's width on a dense screen
_KEPT = 4096  # of about 10 kB each
_KEPT_ANSWERS = 256
_MOST_AHEAD = 128  # thumbnails that one pass makes before they are asked for


class Original(NamedTuple):
    key: str  # as the index spells it
    digest: bytes  # of the content that was indexed


def identify(index: Index, key: str) -> Original:
    """Only a key of the index, as this gives it, ever reaches a source."""
    columns = index.snapshot.columns
    with index.reading():
        row = index.lookup.row(key)
        if not index.snapshot.manifest.descriptor:
            raise Refusal(404, "this index was built from features, so it has no pictures")
        digest = columns.take(columns.readers("hashes"), np.array([row])).tobytes()
        return Original(index.table.keys.one(row), digest)


class Thumbnails:
    """Keeps those used last, by their originals' content, so they outlast a version. Threads may share it."""

    def __init__(self, decoder: Decode) -> None:
        self._decoder, self._lock = decoder, threading.Lock()
        self._kept: OrderedDict[bytes, bytes] = OrderedDict()
        self._stream_reader = ThreadPoolExecutor(1, "streams")
        self._answered: deque[list[str]] = deque(maxlen=_KEPT_ANSWERS)

    def expect(self, answers: Answers) -> None:
        """Note that the thumbnails of these results may soon be asked for, and of a query that is a key."""
        for answer in answers:
            self._answered.appendleft([answer["query"], *(each["key"] for each in answer["results"])])

    def webp(self, index: Index, item: Original) -> bytes:
        """Raises a `Refusal` that says why, if there is no thumbnail."""
        thumbnail = self._kept_for(item) or self._make(index, item)
        if isinstance(thumbnail, str):
            raise Refusal(404, thumbnail)
        return thumbnail

    def close(self) -> None:
        self._stream_reader.shutdown(wait=False, cancel_futures=True)

    def _make(self, index: Index, item: Original) -> Thumbnail:
        originals = Originals(index.snapshot, [item.key])
        if not originals.stream_of(item.key):
            return self._read(originals, [item])[item.key]
        reading = self._stream_reader.submit(self._read_stream, index, item)
        if not wait([reading], limits.STREAM_SECONDS).done:
            reading.cancel()  # if it has begun, it goes on, and its thumbnails are kept
            raise Refusal(503, "Still reading a large file; reload in a moment", {"retry-after": "10"})
        return reading.result()

    def _read_stream(self, index: Index, item: Original) -> Thumbnail:
        if thumbnail := self._kept_for(item):  # from the pass that this one has waited for
            return thumbnail
        answered = next((keys for keys in self._answered.copy() if item.key in keys), [])
        # Finding a key of another archive would list that archive, which can mean reading all of it.
        archive = archive_of(item.key)
        keys = [key for key in answered if index.lookup.has_read(key) and archive_of(key) == archive]
        originals = Originals(index.snapshot, [item.key, *keys])
        stream = originals.stream_of(item.key)
        others = (identify(index, key) for key in keys if originals.stream_of(key) == stream)
        missing = (other for other in others if other.digest not in self._kept)
        made = self._read(originals, [item, *islice(missing, _MOST_AHEAD)])
        pa.default_memory_pool().release_unused()  # it would keep several of Parquet's pages
        return made[item.key]

    def _read(self, originals: Originals, items: list[Original]) -> dict[str, Thumbnail]:
        made = originals.thumbnails(dict(items), SIDE, decoder=self._decoder)
        with self._lock:
            for key, digest in items:
                if isinstance(thumbnail := made[key], bytes):
                    self._kept[digest] = thumbnail
            while len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return made

    def _kept_for(self, item: Original) -> bytes | None:
        with self._lock:
            if item.digest in self._kept:
                self._kept.move_to_end(item.digest)
            return self._kept.get(item.digest)
