"""Comparing pairs of items on their files, on workers."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from twindex.copies.pictures import DecodedFile
from twindex.copies.ranking import Pair
from twindex.copies.verdicts import Verdict
from twindex.deduplication.originals import Item, reading_in_any_order
from twindex.deduplication.sketching import Parts
from twindex.errors import BadImageError
from twindex.numerics import Array

_STREAMED_TASKS = 4  # each unpacks a compressed tar once
_FLOOD = 16  # pairs that begin with one item


class Confirmer:
    """Runs rounds of comparisons. `problems` gains the items that turn out to be unusable."""

    def __init__(
        self, parts: Parts, problems: dict[int, str], widths: Callable[[Array], Array] | None = None
    ) -> None:
        """`widths` gives those of some items' pictures. A flood is quicker largest first."""
        self._parts, self._problems, self._widths = parts, problems, widths

    def compare(self, pairs: Mapping[Pair, bool]) -> dict[Pair, Verdict | None]:
        """The verdict on each pair. The value that a pair is given with says whether to try keypoints."""
        executor = self._parts.executor
        unusable = self._problems.keys()
        usable = [(*pair, keypoints) for pair, keypoints in pairs.items() if unusable.isdisjoint(pair)]
        if not usable:
            return {}
        firsts, seconds, keypoints = np.array(usable, np.int64).T
        _, which, counts = np.unique(firsts, return_inverse=True, return_counts=True)
        floods = counts[which] >= _FLOOD
        widths = self._widths(seconds).astype(int) if self._widths and floods.any() else np.zeros(len(firsts))
        jobs = np.stack([firsts, seconds, keypoints, floods], axis=1)[np.lexsort((seconds, -widths, firsts))]
        items = self._parts.items(np.unique(jobs[:, :2]))
        size = int(np.clip(3 * len(jobs) ** 0.5, 8, 512))
        if any(item.streamed for item in items.values()):
            size = max(size, -(-len(jobs) // _STREAMED_TASKS))
        tasks = []
        for start in range(0, len(jobs), size):
            some = jobs[start : start + size]
            own = {number: items[number] for number in some[:, :2].ravel().tolist()}
            tasks.append(executor.submit("confirm", _compare, own, some, weight=len(some)))
        verdicts: dict[Pair, Verdict | None] = {}
        for found, problems in executor.gather(tasks):
            verdicts |= found
            self._problems |= problems
        return verdicts


def _compare(items: dict[int, Item], jobs: Array) -> tuple[dict[Pair, Verdict | None], dict[int, str]]:
    """Each row of `jobs` is two items, whether to try keypoints, and whether the first heads a flood."""
    from twindex.copies.comparison import compare  # and with it OpenCV
    from twindex.copies.floods import Flood

    verdicts: dict[Pair, Verdict | None] = {}
    problems: dict[int, str] = {}
    with reading_in_any_order(list(items.values())) as read:

        @lru_cache(maxsize=1)
        def content_of(number: int) -> bytes | None:
            if isinstance(content := read(items[number]), str):
                problems[number] = content
                return None
            return content.data

        @lru_cache(maxsize=3)
        def decoded(number: int) -> DecodedFile | None:
            return DecodedFile(content) if (content := content_of(number)) else None

        flood_of = lru_cache(maxsize=1)(Flood)
        for first, second, keypoints, flood in jobs.tolist():
            try:
                if not (one := decoded(first)):
                    continue
                content = content_of(second) if flood else None
                if content and (verdict := flood_of(one).quick_verdict(content)):
                    verdicts[first, second] = verdict
                elif other := decoded(second):
                    verdicts[first, second] = compare(one, other, bool(keypoints))
            except (BadImageError, MemoryError) as error:
                problems[second] = f"not comparable with {items[first].key} ({str(error) or 'out of memory'})"
    return verdicts, problems
