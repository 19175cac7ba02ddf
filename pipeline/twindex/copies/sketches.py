"""Sketches: 256 bits for each of a few views of a signature, alike for copies and cheap to compare.

A bit says whether one point of a 16 x 16 grid is lighter than its surroundings. Each of a sketch's four words
holds four rows of the grid, so a caption spoils one word, or parts of two.
"""

import numpy as np

from twindex.copies.detail import FEATURELESS, grade
from twindex.copies.planes import between, relief, smoothed
from twindex.numerics import Array, Codes, kernel

GRID = 16
WORDS = GRID * GRID // 64

# Width, height and downward shift of the part that each view takes for the whole picture.
_VIEWS = np.array(
    [
        (1.0, 1.0, 0.0),
        (0.91, 0.9, 0.0),  # what is left after cropping, or inside a turned picture's larger canvas
        (1.0, 0.88, -0.06),  # above a band that was added
        (1.0, 0.88, 0.06),  # below one
    ]
)
VIEWS = len(_VIEWS)
_SPAN = 0.78  # of a view, which the grid covers
_LIGHTER = 0.04  # above 0, or noise would set the bits of a flat part


@kernel()
def sketch(signatures: Codes) -> Array:
    """(n, side, side) to (n, VIEWS, WORDS) uint64. A featureless picture has no bit set."""
    count, side = signatures.shape[:2]
    sketches = np.zeros((count, VIEWS, WORDS), np.uint64)
    centre, offsets = (side - 1) / 2, np.linspace(-0.5, 0.5, GRID) * _SPAN * side
    for item in range(count):
        plane = signatures[item].astype(np.float32)
        if grade(plane) == FEATURELESS:
            continue
        shapes = smoothed(relief(smoothed(plane)))
        for view in range(VIEWS):
            width, height, shift = _VIEWS[view]
            for word in range(WORDS):
                bits = np.uint64(0)
                for bit in range(64):
                    row, column = divmod(64 * word + bit, GRID)
                    x, y = centre + width * offsets[column], centre + height * offsets[row] + shift * side
                    bits |= np.uint64(between(shapes, x, y) > _LIGHTER) << np.uint64(bit)
                sketches[item, view, word] = bits
    return sketches
