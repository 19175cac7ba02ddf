"""Preparing a version that has just been opened, so that its first requests are as quick as later ones."""

import sys
import threading
from concurrent.futures import Future

import numpy as np

from twindex.descriptors.preprocessing import trial_image
from twindex.search.index import Index

_KEYS_AT_ONCE = 4096


def try_searches(index: Index) -> None:
    """One search of each kind. That finds what is broken, and loads and compiles all that a request needs."""
    manifest = index.snapshot.manifest
    if manifest.descriptor:
        index.search(trial_image(320, 256))
    if index.reads_text:
        index.search_text("a photo")
    index.search(np.ones(manifest.segments[0].array("features").shape[1]))


class Loader(threading.Thread):
    """Reads the new segments' keys, and then fills the cache if the whole version fits in it.

    `keys` has the outcome of the first step, and `error` is what stopped either. The process does not wait
    for this thread when it ends.
    """

    def __init__(self, index: Index, cache_bytes: int) -> None:
        super().__init__(name="loader", daemon=True)
        self._index, self._cache_bytes, self._cancelled = index, cache_bytes, False
        self.keys: Future[None] = Future()
        self.error: Exception | None = None
        self.has_filled_cache = False

    def cancel(self) -> None:
        """Fill the cache no further."""
        self._cancelled = True

    def run(self) -> None:
        try:
            self._index.lookup.read_all()
            self.keys.set_result(None)
            self._fill_cache()
        except Exception as error:  # a request that needs the same file will report it too
            self.error = error
            if not self.keys.done():
                self.keys.set_exception(error)

    def _fill_cache(self) -> None:
        """Load what IVF search reads, and then as many of the results' keys as there is room left for."""
        snapshot, rankings = self._index.snapshot, self._index.rankings
        if snapshot.settings.supervised or not rankings.rule(1) or rankings.searcher.evicts:
            return
        for _ in rankings.searcher.load_all():
            if self._cancelled:
                return
        self.has_filled_cache = True
        room = self._cache_bytes - rankings.lists.pages.nbytes - rankings.searcher.vectors.nbytes
        for start in range(0, len(rows := snapshot.columns.rows), _KEYS_AT_ONCE):
            if self._cancelled or room <= 0:
                return
            room -= sum(map(sys.getsizeof, self._index.table.keys[rows[start : start + _KEYS_AT_ONCE]]))
