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
_FAINT = 12  # the largest cosine coefficient that counts as faint
# Grain's strength in the calmest quarter of a picture over that in the busiest, and the share of the
# difference's power by which the grainy picture's exceeds the other's. Coarse compression lowers both.
_EVEN, _GAINED = 0.65, 0.5
_EVEN_IF_DISTURBED, _GAINED_IF_DISTURBED = 0.28, 0.33


def grainier(first: Array, second: Array, warp: Array, disturbed: bool = False) -> int:
    """Of two grey pictures of one size: 1 if the first is the second plus noise, -1 if the reverse, or 0.

    Less evidence will do if they are known to be `disturbed` by something other than compression.
    """
    faced = faced_alike(first, second, warp)
    if faced is None or faced[0].shape != second.shape or min(second.shape) < _LEAST_SIDE:
        return 0
    one, other = _some_blocks(faced[0]), _some_blocks(second)
    added, total = one - other, one + other
    calm, *_, busy = map(_rms, np.array_split(added[np.argsort(np.abs(total).sum(axis=1))], 4))

    def grain(coefficients: Array | slice, even: float, least_gain: float) -> int:
        gained = np.sum((added * total)[coefficients]) / (np.square(added[coefficients]).sum() + 1)
        is_grain = calm > max(_LEAST_GRAIN, even * busy) and abs(gained) > least_gain
        return int(np.sign(gained)) if is_grain else 0

    # Faint grain shows only in faint coefficients, as chance outweighs it in bold ones. But those are what
    # coarse compression drops.
    found = grain(np.abs(total) < 2 * _FAINT, _EVEN, _GAINED)
    if found or not disturbed:
        return found
    return grain(slice(None), _EVEN_IF_DISTURBED, _GAINED_IF_DISTURBED)


def _some_blocks(image: Array) -> Array:
    """`block_spectra` of a regular sample of a picture's blocks."""
    rows, columns = (side // 8 for side in image.shape)
    step = int(math.sqrt(rows * columns / _MOST_BLOCKS)) + 1
    blocks = image[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)[::step, :, ::step]
    return block_spectra(blocks.reshape(8 * len(blocks), -1))


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())
