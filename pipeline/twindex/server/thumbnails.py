"""An item's thumbnail, made on request from its original, as long as that is what was indexed."""

import threading
from collections import OrderedDict
from contextlib import closing

import numpy as np

from twindex.errors import BadImageError
from twindex.images import Decode
from twindex.reports.thumbnails import GONE, UNREADABLE, originals, shrunk
from twindex.search.index import Index
from twindex.server.limits import Refusal

SIDE = 384  # a card's width on a dense screen
_KEPT = 4096  # of about 10 kB each


class Thumbnails:
    """Keeps those used last, by their originals' content, so they outlast a version. Threads may share it."""

    def __init__(self, decoder: Decode) -> None:
        self._decoder, self._lock = decoder, threading.Lock()
        self._kept: OrderedDict[bytes, bytes] = OrderedDict()

    def webp(self, index: Index, key: str, digest: bytes) -> bytes:
        """The thumbnail of an item that `identify` found."""
        with self._lock:
            if digest in self._kept:
                self._kept.move_to_end(digest)
                return self._kept[digest]
        made = self._make(index, key, digest)
        with self._lock:
            self._kept[digest] = made
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return made

    def _make(self, index: Index, key: str, digest: bytes) -> bytes:
        with closing(originals(index.snapshot, None, {key: digest})) as found:
            _, content = next(found, (key, GONE))
            if isinstance(content, str):
                raise Refusal(404, content)
            try:
                return shrunk(self._decoder(content.stream, SIDE).image, SIDE)
            except (BadImageError, OSError):
                raise Refusal(404, UNREADABLE) from None


def identify(index: Index, key: str) -> tuple[str, bytes]:
    """The key as the index spells it, and the item's content hash. Only such a key reaches a source."""
    columns = index.snapshot.columns
    with index.reading():
        row = index.lookup.row(key)
        if not index.snapshot.manifest.descriptor:
            raise Refusal(404, "this index was built from features, so it has no pictures")
        return index.table.keys.one(row), columns.take(columns.readers("hashes"), np.array([row])).tobytes()
