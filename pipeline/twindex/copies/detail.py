"""How much a signature has to tell its picture from others.

Detail counts where it slopes both across and down. Gradients, boxes, rules and lines of text do not, and
they are what unrelated skies, forms and screenshots have in common.
"""

import numpy as np

from twindex.copies.planes import blurred, slopes, smoothed
from twindex.numerics import Floats, kernel

FEATURELESS = 0  # a sky, a blank page, a dark frame
PLAIN = 1  # a screenshot, a page of text, a logo
SOFT = 2  # a photograph with little detail, but with no flat part
RICH = 3  # most photographs
RIM = 2  # pixels along each edge that count for nothing: turning fills them, and frames are alike

# Slopes in grey levels a pixel, each with a share of the picture.
_FLAT, _MOST_FLAT, _MOST_SOFT_FLAT = 0.25, 0.32, 0.01
_FAINT, _LEAST_FAINT = 0.5, 0.16
_CLEAR, _LEAST_CLEAR, _LEAST_SOFT_CLEAR = 1.25, 0.32, 0.18


@kernel()
def grade(plane: Floats) -> int:
    """FEATURELESS, PLAIN, SOFT or RICH, for (side, side) grey levels."""
    smooth = smoothed(plane)
    across, down = slopes(smooth)
    fine_across, fine_down = slopes(smooth - blurred(blurred(smooth)))
    inner = len(across) - 2 * RIM
    flat = faint = clear = 0
    for y in range(RIM, RIM + inner):
        for x in range(RIM, RIM + inner):
            flat += max(np.abs(across[y, x]), np.abs(down[y, x])) < _FLAT
            both = min(np.abs(fine_across[y, x]), np.abs(fine_down[y, x]))
            faint += both > _FAINT
            clear += both > _CLEAR
    area = inner**2
    if faint < _LEAST_FAINT * area:
        return FEATURELESS
    if clear >= _LEAST_CLEAR * area and flat < _MOST_FLAT * area:
        return RICH
    return SOFT if clear >= _LEAST_SOFT_CLEAR * area and flat < _MOST_SOFT_FLAT * area else PLAIN
