"""Runs of rows that hold no data, and ways to find those that read as if they did."""

import errno
import math
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple

import numpy as np

from twindex.numerics import Array

UNWRITTEN = "was never written"
LOOKS_UNWRITTEN = "looks unwritten: it is in a run of rows of zeros"

_FEWEST_AT_END = 2
_FEWEST_INSIDE = 32
_PROBES = 16
_STEP_BYTES = 8 << 20
_SPARSE_SHARE = 0.25  # features are sparse if at most this share of a row's values differ from the fill value
_CHANCE = 0.001  # that a table of sparse features has a blank run long enough to be taken for unwritten


class Gap(NamedTuple):
    """The rows from `start` up to `stop` cannot be read. The reason follows a row's key in a report."""

    start: int
    stop: int
    reason: str


def disjoint(gaps: Iterable[Gap]) -> list[Gap]:
    """The same rows as ascending gaps that do not overlap. Of two reasons, the earlier gap's is kept."""
    found: list[Gap] = []
    for start, stop, reason in sorted(gaps, key=lambda gap: gap.start):
        start = max(start, found[-1].stop if found else 0)
        if start >= stop:
            continue
        if found and found[-1][1:] == (start, reason):
            start = found.pop().start
        found.append(Gap(start, stop, reason))
    return found


def between(runs: Iterable[tuple[int, int]], rows: int, reason: str) -> list[Gap]:
    """The gaps that the (start, stop) runs leave among `rows` rows."""
    gaps, covered = [], 0
    for start, stop in [*sorted(runs), (rows, rows)]:
        if covered < min(start, rows):
            gaps.append(Gap(covered, min(start, rows), reason))
        covered = max(covered, stop)
    return gaps


def holes(file: BinaryIO, offset: int, size: int) -> list[tuple[int, int]]:
    """The (start, stop) bytes, counted from `offset`, for which a sparse file has no blocks on disk."""
    try:
        descriptor = file.fileno()
    except OSError:  # an object in S3
        return []
    found, end, position = [], offset + size, os.lseek(descriptor, 0, os.SEEK_CUR)
    stop = offset
    try:
        while stop < end and (start := os.lseek(descriptor, stop, os.SEEK_HOLE)) < end:
            try:
                stop = min(os.lseek(descriptor, start, os.SEEK_DATA), end)
            except OSError as error:
                if error.errno != errno.ENXIO:  # which means that no data follows
                    raise
                stop = end
            found.append((start - offset, stop - offset))
    except OSError:  # this file system does not tell
        return []
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)  # the buffered file counts on its position
    return found


def rows_within(byte_runs: Iterable[tuple[int, int]], row_bytes: int, reason: str) -> list[Gap]:
    """The rows that lie wholly inside (start, stop) runs of bytes."""
    return disjoint(Gap(-(-start // row_bytes), stop // row_bytes, reason) for start, stop in byte_runs)


def differs_from(values: Array, fill: Array) -> Array:
    """(rows, values) bool: what is not the 0-D `fill`. Bytes are compared, as that may be NaN."""
    raw = np.dtype(f"u{values.itemsize}")
    differs: Array = values.view(raw) != fill.astype(values.dtype).view(raw)
    return differs.reshape(len(values), -1)


class BlankRows:
    """Finds runs of rows that hold nothing but the fill value, reading little beyond those runs.

    `read(start, stop)` gives rows of the array, or None if they are damaged. `fill` is a 0-D array.
    """

    def __init__(
        self, read: Callable[[int, int], Array | None], rows: int, row_bytes: int, fill: Array
    ) -> None:
        self._read, self._rows, self._fill = read, rows, fill
        self._longest_step = max(1, _STEP_BYTES // row_bytes)

    def widened(self, gaps: list[Gap], reach: int | None = None) -> list[Gap]:
        """Add to ascending gaps the blank rows that touch them, up to `reach` rows on either side.

        Storage is allocated a block or a chunk at a time, so a writer's last row seldom ends at a gap's edge.
        """
        reach = self._rows if reach is None else reach
        found: list[Gap] = []
        for number, (start, stop, reason) in enumerate(gaps):
            low = max(found[-1].stop if found else 0, start - reach)
            high = min(gaps[number + 1].start if number + 1 < len(gaps) else self._rows, stop + reach)
            found.append(Gap(self._run_start(start, low), self._run_stop(stop, high), reason))
        return disjoint(found)

    def at_end(self, written: int = -1) -> list[Gap]:
        """The blank rows that end the array, unless there is only one, or they include the row `written`."""
        start = self._run_start(self._rows, max(written, 0))
        enough = start > written and self._rows - start >= _FEWEST_AT_END
        return [Gap(start, self._rows, LOOKS_UNWRITTEN)] if enough else []

    def suspected(self, known: list[Gap]) -> list[Gap]:
        """The gaps of storage that keeps no record of writes: `known`, widened, and the long blank runs."""
        gaps = self.widened(known)
        if not gaps or gaps[-1].stop < self._rows:
            gaps += self.at_end()
        fewest = max(_FEWEST_INSIDE, -(-self._rows // _PROBES))
        for row in range(fewest - 1, self._rows, fewest):  # every run of that length holds one of these
            before = bisect_right(gaps, row, key=lambda gap: gap.start)
            if before and row < gaps[before - 1].stop:
                continue
            if (stop := self._run_stop(row, self._rows)) > row:
                start = self._run_start(row, 0)
                if stop - start >= fewest:
                    gaps.insert(before, Gap(start, stop, LOOKS_UNWRITTEN))
        return self.beyond_chance(gaps)

    def beyond_chance(self, gaps: list[Gap]) -> list[Gap]:
        """Those runs of blank rows that are too long to be a natural part of the table.

        Sparse features, such as tags or word counts, have blank rows here and there. Some of these end the
        table, and a sparse copy or a compressing file system turns others into holes.
        """
        if not gaps or not (share := self._natural_share()):
            return gaps
        longest = math.log(_CHANCE / self._rows) / math.log(share)
        return [gap for gap in gaps if gap.stop - gap.start > longest]

    def _natural_share(self) -> float:
        """How often a blank run follows a filled row, from a sample; 0 unless the features are sparse.

        If blank rows fall at random, this is their share of all rows. A long unwritten run counts only once.
        """
        window = min(max(self._longest_step // _PROBES, 16), 1024)
        runs, rows, values, filled_values = 0, 0, 0, 0
        for start in range(0, self._rows, max(window, -(-self._rows // _PROBES))):
            if (differs := self._differs(start, min(start + window, self._rows))) is not None:
                filled = np.flatnonzero(differs.any(axis=1))
                runs += int(np.count_nonzero(np.diff(filled) > 1))
                rows += len(filled)
                values += len(filled) * differs.shape[1]
                filled_values += int(np.count_nonzero(differs))
        return runs / rows if runs and filled_values <= _SPARSE_SHARE * values else 0.0

    def _run_start(self, row: int, low: int) -> int:
        step = 1
        while row > low:
            first = max(low, row - step)
            if len(filled := self._filled(first, row)):
                return first + int(filled[-1]) + 1
            row, step = first, min(8 * step, self._longest_step)
        return row

    def _run_stop(self, row: int, high: int) -> int:
        step = 1
        while row < high:
            last = min(high, row + step)
            if len(filled := self._filled(row, last)):
                return row + int(filled[0])
            row, step = last, min(8 * step, self._longest_step)
        return row

    def _filled(self, start: int, stop: int) -> Array:
        """Which of these rows are not blank. Damaged rows are not."""
        differs = self._differs(start, stop)
        return np.arange(stop - start) if differs is None else np.flatnonzero(differs.any(axis=1))

    def _differs(self, start: int, stop: int) -> Array | None:
        values = self._read(start, stop)
        return None if values is None else differs_from(values, self._fill)
