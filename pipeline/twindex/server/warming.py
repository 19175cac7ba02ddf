"""Preparing a version that has just been opened, so that its first requests are as quick as later ones."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain

import numpy as np

from twindex.descriptors.preprocessing import trial_image
from twindex.errors import TwindexError
from twindex.search.index import Index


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

    `keys` has the outcome of the first step. The process does not wait for this thread when it ends.
    """

    def __init__(self, index: Index) -> None:
        super().__init__(name="loader", daemon=True)
        self._index, self._cancelled = index, False
        self.keys: Future[None] = Future()
        self.has_filled_cache = False

    def cancel(self) -> None:
        """Fill the cache no further."""
        self._cancelled = True

    def run(self) -> None:
        try:
            self._index.lookup.read_all()
        except Exception as error:
            self.keys.set_exception(error)
            return
        self.keys.set_result(None)
        with suppress(TwindexError, OSError):  # a request that needs the same file will report it
            self._fill_cache()

    def _fill_cache(self) -> None:
        """Load what IVF search reads, and the results' keys."""
        snapshot, rankings = self._index.snapshot, self._index.rankings
        if snapshot.settings.supervised or not rankings.rule(1) or rankings.searcher.evicts:
            return
        keys = (self._index.table.keys[rows] for rows in snapshot.slab_rows(snapshot.columns.rows))
        for _ in chain(rankings.searcher.load_all(), keys):
            if self._cancelled:
                return
        self.has_filled_cache = True
