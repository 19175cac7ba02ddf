"""Rows of several stored arrays, brought into memory a page at a time, where a kernel can reach them."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from twindex.numerics import Array
from twindex.numerics.aligned import aligned_empty
from twindex.numerics.pages import PageView
from twindex.store.reading import Reader

NO_PAGES = np.empty(0, np.int64)

Prepare = Callable[[int, Array, Array], None]
"""Given a part's number, rows just read from it and room for what is derived from them, may change both."""

_EVICTED_SHARE = 16  # at least one in so many pages is evicted at once, which spreads the cost of choosing
_ABSENT, _LOADING = -1, -2  # slots; a kernel takes both for absent


class Pages:
    """A cache of bounded size over arrays that lie end to end, each from its own first row.

    Threads may share it, and none reads from the store while it holds the lock. Pages lie in the frames of
    one pool. When that is full, those that have gone unused longest are evicted. A kernel may still be
    reading one, so its frame is filled again only when every view that was taken before has been given back.

    If all pages fit, `evicts` is False, and `view` may be used at any time without `holding`.
    """

    def __init__(
        self,
        readers: Sequence[Reader],
        firsts: Sequence[int],
        dtype: type[np.generic],
        budget: int,
        prepare: Prepare | None = None,
        derived_bytes: int = 0,
        as_bytes: bool = False,
    ) -> None:
        """`firsts` are multiples of every array's chunk, whose size is a power of two.

        `budget` is in bytes. Rows are converted to `dtype`. With `as_bytes`, the pool shows them as uint8.
        """
        self._readers, self._dtype = readers, dtype
        self._prepare, self._derived_bytes = prepare, derived_bytes
        self._seen_as = np.uint8 if as_bytes else dtype
        self._rows = max(reader.array.chunk_rows for reader in readers)
        self._row_shape = readers[0].array.shape[1:]
        self._first_pages = np.array(firsts) // self._rows
        counts = [-(-reader.array.rows // self._rows) for reader in readers]
        self._page_count = int(self._first_pages[-1]) + counts[-1]
        row_bytes = int(np.prod(self._row_shape)) * np.dtype(dtype).itemsize + derived_bytes
        self._capacity = min(sum(counts), budget // (self._rows * row_bytes))
        self.evicts = self._capacity < sum(counts)
        # The most pages of one request. Half of the pool stays for what other queries use.
        self._most = self._capacity // 2 if self.evicts else self._capacity
        self.view = self._empty_view(self._capacity, self.evicts)
        self._changed = threading.Condition()
        self._free = np.arange(self._capacity)
        # For each page, a bit for each of the last 8 evictions: whether it was used before that one.
        self._recency: Array = np.zeros(len(self.view.used), np.uint8)
        self._evictions = 0
        self._retired: deque[tuple[int, Array]] = deque()  # frames, with the evictions before theirs
        # The views that are held, counted by the number of evictions before they were taken.
        self._holders: Counter[int] = Counter()

    @property
    def nbytes(self) -> int:
        """The memory that the cache takes once it is full."""
        return self.view.pool.nbytes + self.view.derived.nbytes

    @contextmanager
    def holding(self, needs: Sequence[Array] = ()) -> Iterator[PageView]:
        """A view with the pages in `needs[0]`, and with as many of the later `needs` as there is room for.

        Another thread may evict one again before it is used, so be ready to ask again. If `needs[0]` is more
        than the cache can spare, the view is a private one, which has nothing else.
        """
        pages = np.unique(np.concatenate([NO_PAGES, *needs]))
        while len(pages) > self._most and len(needs) > 1:
            needs = needs[: len(needs) // 2]
            pages = np.unique(np.concatenate(needs))
        if len(pages) > self._most:
            view = self._empty_view(len(pages), evicts=False)
            view.slots[pages] = self._load(view, pages, np.arange(len(pages)))
            yield view
            return
        self._bring_in(pages)
        with self._changed:
            self._holders[taken := self._evictions] += 1
        try:
            yield self.view
        finally:
            with self._changed:
                self._holders -= Counter([taken])
                self._changed.notify_all()

    def row(self, row: int) -> Array:
        """A (1, ...) copy of one row. Where no page is ever evicted, one in memory is read without a lock."""
        page, offset = divmod(row, self._rows)
        if not self.evicts and (slot := self.view.slots.item(page)) >= 0:
            return self.view.pool[slot + offset : slot + offset + 1].view(self._dtype).copy()
        while True:
            with self.holding([np.array([page])]) as view:
                if (slot := view.slots.item(page)) >= 0:
                    return view.pool[slot + offset : slot + offset + 1].view(self._dtype).copy()

    def _bring_in(self, pages: Array) -> None:
        """Load those of the pages that are absent, and wait for those that another thread is loading."""
        slots = self.view.slots
        with self._changed:
            while len(missing := pages[slots[pages] == _ABSENT]) > len(self._free):
                if not self._make_room(len(missing), pages):
                    self._changed.wait()
            frames, self._free = self._free[: len(missing)], self._free[len(missing) :]
            slots[missing] = _LOADING
        places: Array | None = None
        try:
            places = self._load(self.view, missing, frames)
        finally:
            with self._changed:
                slots[missing] = _ABSENT if places is None else places
                if places is None:
                    self._free = np.concatenate([frames, self._free])
                if self.evicts:
                    self.view.used[pages] = 1
                self._changed.notify_all()
        with self._changed:
            self._changed.wait_for(lambda: not (slots[pages] == _LOADING).any())

    def _make_room(self, wanted: int, kept: Array) -> bool:
        """Evict pages other than `kept` until `wanted` frames will be free. Returns whether any now is."""
        slots, used = self.view.slots, self.view.used
        short = wanted - len(self._free) - sum(len(frames) for _, frames in self._retired)
        if short > 0 and len(loaded := np.setdiff1d(np.flatnonzero(slots >= 0), kept, assume_unique=True)):
            self._recency = self._recency >> 1 | used << 7
            used[:] = 0
            count = max(short, self._capacity // _EVICTED_SHARE)
            evicted = loaded[np.argsort(self._recency[loaded], kind="stable")[:count]]
            self._retired.append((self._evictions, slots[evicted] // self._rows))
            slots[evicted] = _ABSENT
            self._evictions += 1
        before, oldest = len(self._free), min(self._holders, default=self._evictions)
        while self._retired and self._retired[0][0] < oldest:
            self._free = np.concatenate([self._free, np.sort(self._retired.popleft()[1])])
        return len(self._free) > before

    def _load(self, view: PageView, pages: Array, frames: Array) -> Array:
        """Read the ascending `pages` into those frames of the view. Returns their slots."""
        typed = view.pool.view(self._dtype)
        parts = np.searchsorted(self._first_pages, pages, side="right") - 1
        for part in np.unique(parts).tolist():
            reader, own = self._readers[part], parts == part
            step, first_page = reader.array.chunk_rows, self._first_pages[part]
            offsets = np.arange(0, self._rows, step)
            rows = ((pages[own] - first_page)[:, None] * self._rows + offsets).ravel()
            # Only the last page can reach past the end of its array.
            inside = rows < reader.array.rows
            places = (frames[own][:, None] * self._rows + offsets).ravel()[inside]
            for place, (_, chunk) in zip(places.tolist(), reader.chunks(rows[inside] // step), strict=True):
                typed[place : place + step] = chunk
            if self._prepare:
                for run in np.split(places, np.flatnonzero(np.diff(places) != step) + 1):
                    span = slice(run[0], run[-1] + step)
                    self._prepare(part, view.pool[span], view.derived[span])
        return frames * self._rows

    def _empty_view(self, frames: int, evicts: bool) -> PageView:
        return PageView(
            pool=aligned_empty((frames * self._rows, *self._row_shape), self._dtype).view(self._seen_as),
            derived=aligned_empty((frames * self._rows, self._derived_bytes), np.int8),
            slots=np.full(self._page_count, _ABSENT, np.int64),
            used=np.zeros(self._page_count if evicts else 0, np.uint8),
            shift=self._rows.bit_length() - 1,
        )
