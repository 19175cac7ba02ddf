"""An item's thumbnail, made on request from its original, as long as that is what was indexed.

A compressed tar or a large Parquet row group is a stream, which can be read only from its start. One stream
is read at a time, and that pass also makes the thumbnails of the other results that a client was given.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, TTLCache
from starlette.responses import Response

from twindex.deduplication.originals import archive_of
from twindex.images import Decode
from twindex.reports.thumbnails import Originals, Thumbnail
from twindex.search.index import Index
from twindex.server import limits
from twindex.server.answers import Answers
from twindex.server.dispatch import Dispatcher
from twindex.server.following import Follower
from twindex.server.limits import Refusal
from twindex.sources.archives import is_compressed_tar

SIDE = 384  # a card's width on a dense screen
_THREADS = 8  # more than there are decoders, as they also wait for the source
_KEPT = 4096  # of about 10 kB each
_KEPT_ANSWERS = 256
_MOST_AHEAD = 128  # thumbnails that one pass makes before they are asked for
_FAILURE_SECONDS = 60  # before a stream is read again for a file that it could not give


class _Original(NamedTuple):
    key: str  # as the index spells it
    digest: bytes  # of the content that was indexed


class _IsInAStream(Exception):
    """The request must wait its turn, and may not hold one of the other thumbnails' threads meanwhile."""


class Thumbnails:
    """Keeps those used last, by their originals' content, so they outlast a version."""

    def __init__(self, follower: Follower, decoder: Decode) -> None:
        self._decoder, self._lock = decoder, threading.Lock()
        self._files = Dispatcher(follower, limits.MAX_THUMBNAILS, "thumbnails", _THREADS)
        self._streams = Dispatcher(follower, limits.MAX_STREAM_THUMBNAILS, "thumbnails of large files", 1)
        self._kept: LRUCache[bytes, bytes] = LRUCache(_KEPT)
        self._failures: TTLCache[_Original, str] = TTLCache(_KEPT, _FAILURE_SECONDS)
        self._answered: deque[list[str]] = deque(maxlen=_KEPT_ANSWERS)

    def expect(self, answers: Answers) -> None:
        """Note that the thumbnails of these results may soon be asked for, and of a query that is a key."""
        for answer in answers:
            self._answered.appendleft([answer["query"], *(each["key"] for each in answer["results"])])

    async def response(self, key: str, etag: str | None) -> Response:
        """A WebP, or 304 if the client's `etag` is still right. A `Refusal` says why there is none."""
        try:
            return await self._files.run(partial(self._respond, self._from_file, key, etag))
        except _IsInAStream:
            reading = self._streams.run(partial(self._respond, self._from_stream, key, etag))
        try:
            return await asyncio.wait_for(reading, limits.STREAM_SECONDS)
        except TimeoutError:  # a pass that has begun goes on, and its thumbnails are kept
            message = "Still reading a large file; reload in a moment"
            raise Refusal(503, message, {"retry-after": "10"}) from None

    def close(self) -> None:
        self._files.close()
        self._streams.close()

    def _respond(
        self, make: Callable[[Index, _Original], Thumbnail], key: str, etag: str | None, index: Index
    ) -> Response:
        item = _identify(index, key)
        headers = {
            "etag": f'"{item.digest.hex()}"',
            "cache-control": "private, no-cache",
            "twindex-version": str(index.version),
        }
        if etag == headers["etag"]:
            return Response(None, 304, headers)
        thumbnail = self._known(item) or make(index, item)
        if isinstance(thumbnail, str):
            raise Refusal(404, thumbnail)
        return Response(thumbnail, 200, headers, "image/webp")

    def _from_file(self, index: Index, item: _Original) -> Thumbnail:
        if is_compressed_tar(archive_of(item.key)):  # even finding a file in one means reading all of it
            raise _IsInAStream
        originals = Originals(index.snapshot, [item.key])
        if originals.stream_of(item.key):
            raise _IsInAStream
        return self._read(originals, [item])[item]

    def _from_stream(self, index: Index, item: _Original) -> Thumbnail:
        answered = next((keys for keys in self._answered.copy() if item.key in keys), [])
        # Finding a key of another archive would list that archive, which can mean reading all of it.
        archive = archive_of(item.key)
        keys = [key for key in answered if index.lookup.has_read(key) and archive_of(key) == archive]
        originals = Originals(index.snapshot, [item.key, *keys])
        stream = originals.stream_of(item.key)
        others = (_identify(index, key) for key in keys if originals.stream_of(key) == stream)
        missing = (other for other in others if not self._known(other))
        made = self._read(originals, [item, *islice(missing, _MOST_AHEAD)])
        pa.default_memory_pool().release_unused()  # it would keep several of Parquet's pages
        with self._lock:
            self._failures.update({each: why for each, why in made.items() if isinstance(why, str)})
        return made[item]

    def _read(self, originals: Originals, items: list[_Original]) -> dict[_Original, Thumbnail]:
        by_key = originals.thumbnails(dict(items), SIDE, decoder=self._decoder)
        made = {item: by_key[item.key] for item in items}
        with self._lock:
            self._kept.update({item.digest: webp for item, webp in made.items() if isinstance(webp, bytes)})
        return made

    def _known(self, item: _Original) -> Thumbnail | None:
        with self._lock:
            return self._kept.get(item.digest) or self._failures.get(item)


def _identify(index: Index, key: str) -> _Original:
    """Only a key of the index, as this gives it, ever reaches a source."""
    columns = index.snapshot.columns
    with index.reading():
        row = index.lookup.row(key)
        if not index.snapshot.manifest.descriptor:
            raise Refusal(404, "this index was built from features, so it has no pictures")
        digest = columns.take(columns.readers("hashes"), np.array([row])).tobytes()
        return _Original(index.table.keys.one(row), digest)
