"""How well each of two aligned pictures explains the other, with its own tones or with the other's."""

from typing import NamedTuple

import cv2
import numpy as np

from twindex.copies.differences import differences
from twindex.copies.overlay import Overlay, in_pixels, overlay
from twindex.copies.tones import has_colour, is_grey, toned
from twindex.copies.verdicts import ahead
from twindex.numerics import Array

MOST_PIXELS = 2_100_000
# An excess. At 1, noise alone might leave the worse of two copies as the only one to cover the other.
CLEARLY_WORSE = 1.5
_SAME_MEAN = 1.5  # levels


class Fit(NamedTuple):
    """How well each of two pictures explains the other, where they overlap."""

    excesses: tuple[float, float]  # over the tolerance, if the first is taken for the original, or the second
    retoned: bool
    both: Overlay
    excess: Array  # of each pixel of `both`, for the better of the two explanations
    colour: int = 0  # 1 if only the first is in colour, -1 if only the second is


def fit_of(first: Array, second: Array, warp: Array, most_pixels: int = MOST_PIXELS) -> Fit | None:
    if (both := overlay(first, second, warp, most_pixels)) is None:
        return None
    # Most copies have their original's tones, and a curve that was fitted to them could only add errors.
    means = np.array([cv2.mean(each, both.shared)[:3] for each in both[:2]])
    greys = is_grey(both.first), is_grey(both.second)
    # Only another scale or angle counts. A slight shift may be the aligner's answer to an edit.
    linear = np.abs(in_pixels(warp, first.shape, second.shape)[:2, :2])
    resampled = bool(min(np.abs(linear - way).max() for way in (np.eye(2), 1 - np.eye(2))) > 0.04)
    found = []
    same_means = bool(np.ptp(means, axis=0).max() < _SAME_MEAN)
    if same_means and greys[0] == greys[1]:
        found.append(differences(both.first, both.second, both.shared, False, resampled))
        if found[0].worst <= 1:
            return Fit((found[0].worst,) * 2, False, both, found[0].excess)
    forward, retoned = toned(both.first, both.second, both.shared)
    if retoned or not found:
        found = [differences(forward, both.second, both.shared, retoned, resampled)]
    if retoned or greys[0] != greys[1]:
        # Brightening clips, and making grey loses colour, so often only one of the two explains the other.
        backward, changed = toned(both.second, both.first, both.shared)
        found.append(differences(both.first, backward, both.shared, changed, resampled))
    best = min(found, key=lambda each: each.worst)
    colour = ahead(greys[1], greys[0])
    if colour and not has_colour(both.first if colour > 0 else both.second):  # it is grey with speckles
        # They may be noise or may be marks, so neither picture can stand in for the other.
        worst = max(best.worst, CLEARLY_WORSE)
        return Fit((worst, worst), retoned and not same_means, both, best.excess)
    return Fit((found[0].worst, found[-1].worst), retoned, both, best.excess, colour)
