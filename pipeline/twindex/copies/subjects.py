"""Plain subjects on plain backdrops, of which another colour or direction is another thing.

A grey shirt has the very pixels of a red one made grey, and a left arrow those of a right one mirrored. Such
pairs count as edits. All pictures here are (height, width, 3) uint8.
"""

import cv2
import numpy as np

from twindex.copies.overlay import shrunk
from twindex.numerics import Array

_PIXELS = 128 * 128
_BACKDROP_SPREAD, _SUBJECT_CONTRAST = 6, 20  # levels from a backdrop's colour
_NEUTRAL, _COLOURED = 5, 10  # levels of chroma
_ONE_HUE = 0.94  # the cosine of 20 degrees
_EVEN = 14  # levels between neighbours, in a flat or smoothly shaded fill
_MOST_SHAPES = 8
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def is_product_of_one_hue(image: Array) -> bool:
    """Whether all its colour is of one hue, and in a subject on a white, grey or black backdrop."""
    small = shrunk(image, np.sqrt(3 * _PIXELS / image.size))
    if (backdrop := _backdrop(small)) is None or np.ptp(backdrop) > 2 * _NEUTRAL:
        return False
    chroma = cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb)[..., 1:].reshape(-1, 2) - 128.0
    strength = np.linalg.norm(chroma, axis=1)
    if (coloured := strength > _COLOURED).sum() < 4:
        return False
    hue = chroma[coloured].mean(axis=0)
    return bool(np.mean(chroma[coloured] @ hue > _ONE_HUE * strength[coloured] * np.linalg.norm(hue)) > 0.9)


def is_symbol(image: Array) -> bool:
    """Whether it is a few strokes or evenly filled shapes on a backdrop: an arrow, a letter or an icon.

    A photograph has texture, and a page has many shapes, so either shows that a mirrored one is a copy.
    """
    small = shrunk(image, np.sqrt(12 * _PIXELS / image.size))
    if (backdrop := _backdrop(small)) is None:
        return False
    subject = (np.abs(small - backdrop).max(axis=2) > _SUBJECT_CONTRAST).view(np.uint8)
    areas = cv2.connectedComponentsWithStats(subject)[2][1:, cv2.CC_STAT_AREA]
    if not 0 < np.count_nonzero(areas >= 6) <= _MOST_SHAPES:
        return False
    steps = cv2.morphologyEx(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, _NEIGHBOURS)
    fill = cv2.erode(subject, np.ones((5, 5), np.uint8)) > 0
    if fill.sum() < 0.1 * subject.sum():  # strokes, unless it is a page whose lines have run together
        return bool(subject.mean() < 0.25)
    return bool(np.mean(steps[fill] <= _EVEN) > 0.65 and np.median(steps[fill]) <= _EVEN / 2)


def _backdrop(image: Array) -> Array | None:
    """The (3,) colour of most of a picture's rim, if most of it has one colour."""
    rim = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    colour: Array = np.median(rim, axis=0)
    return colour if np.mean(np.abs(rim - colour).max(axis=1) <= _BACKDROP_SPREAD) >= 0.7 else None
