"""Rows of several stored arrays, brought into memory a page at a time, where a kernel can reach them."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from twindex.numerics import Array
from twindex.numerics.aligned import aligned_empty
from twindex.numerics.halves import widened
from twindex.numerics.pages import PageView
from twindex.store.reading import Reader


class Pages:
    """A cache of bounded size over arrays that lie end to end, each from its own first row.

    A view stays valid for as long as it is held: a full cache is replaced, never overwritten.
    """

    def __init__(
        self,
        readers: Sequence[Reader],
        firsts: Sequence[int],
        dtype: type[np.generic],
        budget: int,
        prepare: Callable[[int, Array], None] | None = None,
    ) -> None:
        """`firsts` are multiples of every array's chunk, whose size is a power of two. `budget` is in bytes.

        `prepare(part, rows)` may change the rows just read from `readers[part]`, before anyone sees them.
        """
        self._readers = readers
        self._dtype = dtype
        self._prepare = prepare
        self._rows = max(reader.array.chunk_rows for reader in readers)
        self._row_shape = readers[0].array.shape[1:]
        self._first_pages = np.array(firsts) // self._rows
        counts = [-(-reader.array.rows // self._rows) for reader in readers]
        self._slot_count = int(self._first_pages[-1]) + counts[-1]
        page_bytes = self._rows * int(np.prod(self._row_shape)) * np.dtype(dtype).itemsize
        self._capacity = min(sum(counts), max(1, budget // page_bytes))
        self._lock = threading.Lock()
        self._used = 0
        self.view = self._empty(0)

    def fetch(self, pages: Array) -> PageView:
        """A view that holds the ascending `pages`."""
        with self._lock:
            view, used = self.view, self._used
            missing = pages[view.slots[pages] < 0]
            if used + len(missing) * self._rows > len(view.pool):
                view, used, missing = self._empty(max(self._capacity, len(pages))), 0, pages
            slots = view.slots.copy()
            parts = np.searchsorted(self._first_pages, missing, side="right") - 1
            for part in np.unique(parts).tolist():
                own = missing[parts == part]
                target = view.pool[used : used + len(own) * self._rows]
                self._load(part, own - self._first_pages[part], target)
                slots[own] = np.arange(used, used + len(target), self._rows)
                used += len(target)
            self.view, self._used = view._replace(slots=slots), used
            return self.view

    def fetch_ahead(self, pages_of: Callable[[Array], Array], steps: Array) -> PageView:
        """A view that holds the pages of the first step, and of as many after it as the budget allows."""
        while len(pages := pages_of(steps)) > self._capacity and len(steps) > 1:
            steps = steps[: len(steps) // 2]
        return self.fetch(pages)

    def _load(self, part: int, pages: Array, target: Array) -> None:
        reader = self._readers[part]
        step = reader.array.chunk_rows
        per_page = self._rows // step
        numbers = (pages[:, None] * per_page + np.arange(per_page)).ravel()
        # Only the last page can reach past the end of its array.
        numbers = numbers[numbers * step < reader.array.rows]
        for place, (_, chunk) in enumerate(reader.chunks(numbers)):
            target[place * step : (place + 1) * step] = widened(chunk)
        if self._prepare:
            self._prepare(part, target[: len(numbers) * step])

    def _empty(self, pages: int) -> PageView:
        pool = aligned_empty((pages * self._rows, *self._row_shape), self._dtype)
        return PageView(pool, np.full(self._slot_count, -1, np.int64), self._rows.bit_length() - 1)
