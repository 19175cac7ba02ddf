"""Newer stamps of items whose content has not changed, noted in a hint without publishing a version.

Each says that a file with that stamp had that row's content, which stays true whichever version is current.
Losing them costs only the time to hash those files again.
"""

from typing import NamedTuple

import numpy as np

from twindex.numerics import Array
from twindex.store.files import Files
from twindex.store.hints import read_hint, write_hint
from twindex.store.manifest import RawSegment


class NewerStamps(NamedTuple):
    rows: Array  # ascending rows of one segment
    stamps: Array

    def applied(self, rows: Array, stored: Array) -> Array:
        """The latest stamps of `rows`, given those that the segment stores for them."""
        if not len(self.rows):
            return stored
        at = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[at] == rows, self.stamps[at], stored)


def stamps_hint(segment: RawSegment) -> str:
    return segment.items.path.replace("data/", "stamps-").replace("/", "-")


def read_newer_stamps(files: Files, segment: RawSegment) -> NewerStamps:
    rows, stamps = np.frombuffer(read_hint(files, stamps_hint(segment)) or b"", "<u8").reshape(2, -1)
    return NewerStamps(rows.astype(np.int64), stamps)


def add_newer_stamps(files: Files, segment: RawSegment, rows: Array, stamps: Array) -> None:
    earlier = read_newer_stamps(files, segment)
    rows, first = np.unique(np.concatenate([rows, earlier.rows]), return_index=True)
    stamps = np.concatenate([stamps, earlier.stamps])[first]
    write_hint(files, stamps_hint(segment), rows.astype("<u8").tobytes() + stamps.astype("<u8").tobytes())
