"""What comparing two pictures finds."""

from dataclasses import dataclass, replace

import numpy as np

from twindex.copies.thumbnails import Box
from twindex.numerics import Array

NEAR = 0.1
"""The greatest distance that resampling and compression explain."""
FARTHEST = 1.0


@dataclass(frozen=True, slots=True)
class Verdict:
    """Two pictures that align: `warp` lays the second on the first."""

    warp: Array
    distance: float  # the worst difference in any place, on a scale where noise reaches NEAR at most
    covers: tuple[bool, bool]  # whether the first holds all that the second does, and the reverse
    better: int  # 1 if the first is the better one to keep, -1 if the second is, and 0 between equals
    plain: bool = False  # they have the same framing, orientation and tones
    finer: int = 0  # like `better`, for which of two equals was saved with a little less loss
    copied: bool = False  # one covers the other, or would if their tags were left aside
    places: tuple[Box, ...] = ()  # where they differ, in the first

    def reversed(self) -> "Verdict":
        """The same, with the two pictures in the other order."""
        back = np.linalg.inv(self.warp)
        places = tuple(moved(box, back) for box in self.places)
        swapped = self.covers[1], self.covers[0]
        return replace(self, warp=back, covers=swapped, better=-self.better, finer=-self.finer, places=places)


def moved(box: Box, warp: Array) -> Box:
    """The box around where a warp takes a box, cut off at the picture's edges."""
    left, top, right, bottom = box
    corners = (warp[:2] @ [[left, right, right, left], [top, top, bottom, bottom], [1, 1, 1, 1]]).clip(0, 1)
    (left, top), (right, bottom) = corners.min(axis=1).tolist(), corners.max(axis=1).tolist()
    return left, top, right, bottom


def ahead(first: float, second: float) -> int:
    """1 if the first is the greater, -1 if the second is, and 0 between equals."""
    return int(first > second) - int(first < second)
