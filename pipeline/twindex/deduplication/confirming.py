"""Comparing pairs of items on their files, on workers."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from twindex.copies.grouping import Pair
from twindex.copies.pictures import DecodedFile
from twindex.copies.verdicts import Verdict
from twindex.deduplication.originals import Item, reading_in_any_order
from twindex.deduplication.sketching import Parts
from twindex.errors import BadImageError

_STREAMED_TASKS = 4  # each unpacks a compressed tar once


class Confirmer:
    """Runs rounds of comparisons. `problems` gains the items that turn out to be unusable."""

    def __init__(self, parts: Parts, problems: dict[int, str]) -> None:
        self._parts, self._problems = parts, problems

    def compare(self, pairs: Mapping[Pair, bool]) -> dict[Pair, Verdict | None]:
        """The verdict on each pair. The value that a pair is given with says whether to try keypoints."""
        executor = self._parts.executor
        jobs = sorted((*pair, each) for pair, each in pairs.items() if self._problems.keys().isdisjoint(pair))
        items = self._parts.items(np.unique([job[:2] for job in jobs]).astype(np.int64))
        size = int(np.clip(3 * len(jobs) ** 0.5, 8, 512))
        if any(item.streamed for item in items.values()):
            size = max(size, -(-len(jobs) // _STREAMED_TASKS))
        tasks = []
        for start in range(0, len(jobs), size):
            some = jobs[start : start + size]
            own = {number: items[number] for job in some for number in job[:2]}
            tasks.append(executor.submit("confirm", _compare, own, some, weight=len(some)))
        verdicts: dict[Pair, Verdict | None] = {}
        for found, problems in executor.gather(tasks):
            verdicts |= found
            self._problems |= problems
        return verdicts


def _compare(
    items: dict[int, Item], jobs: list[tuple[int, int, bool]]
) -> tuple[dict[Pair, Verdict | None], dict[int, str]]:
    from twindex.copies.comparison import compare  # and with it OpenCV

    verdicts: dict[Pair, Verdict | None] = {}
    problems: dict[int, str] = {}
    with reading_in_any_order(list(items.values())) as read:

        @lru_cache(maxsize=3)
        def decoded(number: int) -> DecodedFile | None:
            if isinstance(content := read(items[number]), str):
                problems[number] = content
                return None
            return DecodedFile(content.data)

        for first, second, keypoints in jobs:
            try:
                if (one := decoded(first)) and (other := decoded(second)):
                    verdicts[first, second] = compare(one, other, keypoints)
            except (BadImageError, MemoryError) as error:
                problems[second] = f"not comparable with {items[first].key} ({str(error) or 'out of memory'})"
    return verdicts, problems
