"""Telling added grain from detail that compression has taken away.

Compression takes most where there is most detail. Grain is as strong everywhere, and ignores the picture.
"""

import math

import numpy as np

from twindex.copies.patches import block_spectra, faced_alike
from twindex.numerics import Array

_LEAST_SIDE = 24
_MOST_BLOCKS = 1024
_LEAST_GRAIN = 0.8  # grey levels
_FAINT = 12  # a cosine coefficient
_EVEN = 0.65  # its strength in the calmest quarter of a picture over that in the busiest
_GAINED = 0.5  # of the difference's power, by which the grainy picture's exceeds the other's


def grainier(first: Array, second: Array, warp: Array) -> int:
    """Of two grey pictures of one size: 1 if the first is the second plus noise, -1 if the reverse, or 0."""
    faced = faced_alike(first, second, warp)
    if faced is None or faced[0].shape != second.shape or min(second.shape) < _LEAST_SIDE:
        return 0
    one, other = _some_blocks(faced[0]), _some_blocks(second)
    added = one - other
    faint = np.abs(one + other) < 2 * _FAINT  # in bolder coefficients, chance would outweigh the noise
    gained = float(np.sum((added * (one + other))[faint])) / float(np.square(added[faint]).sum() + 1)
    clean = other if gained > 0 else one
    calm, *_, busy = map(_rms, np.array_split(added[np.argsort(np.abs(clean).sum(axis=1))], 4))
    return int(np.sign(gained)) * (calm > max(_LEAST_GRAIN, _EVEN * busy) and abs(gained) > _GAINED)


def _some_blocks(image: Array) -> Array:
    """`block_spectra` of a regular sample of a picture's blocks."""
    rows, columns = (side // 8 for side in image.shape)
    step = int(math.sqrt(rows * columns / _MOST_BLOCKS)) + 1
    blocks = image[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)[::step, :, ::step]
    return block_spectra(blocks.reshape(8 * len(blocks), -1))


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())
