"""Pictures as arrays of one size."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from twindex.images import Picture
from twindex.numerics import Array, Floats

SIDE = 64

_BATCH = 8  # enough to spread NumPy's overhead, few enough to stay in cache
_LARGE_BLOCK = 1 << 22  # bytes
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def batches(pictures: Sequence[Picture]) -> Iterator[Sequence[Picture]]:
    """Consecutive runs of a few pictures."""
    # glibc hands freed memory back to the system until it has seen one large block freed (see mallopt(3)).
    # Faulting every batch's temporaries in again would take a third of the time.
    np.empty(_LARGE_BLOCK, dtype=np.uint8)
    return (pictures[start : start + _BATCH] for start in range(0, len(pictures), _BATCH))


def squares(pictures: Sequence[Picture], side: int) -> Array:
    """(n, 3, side, side) uint8. Pictures are squeezed, not cropped, so that all of each one counts."""
    pixels = np.empty((len(pictures), 3, side, side), dtype=np.uint8)
    for planes, picture in zip(pixels, pictures, strict=True):
        square = picture.image.resize((side, side), Image.Resampling.BILINEAR)
        planes[:] = np.frombuffer(square.tobytes(), np.uint8).reshape(side, side, 3).transpose(2, 0, 1)
    return pixels


def grey_levels(pixels: Array) -> Floats:
    """(n, 3, side, side) RGB to (n, side, side) luma, from 0 to 255."""
    grey: Floats = pixels[:, 0] * _LUMA[0] + pixels[:, 1] * _LUMA[1] + pixels[:, 2] * _LUMA[2]
    return grey
