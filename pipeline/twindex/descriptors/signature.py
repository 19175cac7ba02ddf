"""The signature by which copies are found: the picture in grey, squeezed to 32 x 32 pixels.

It keeps pixels, not a hash of them, so that two signatures can be laid over each other and compared part by
part. Indexes store it, so its definition is part of their format.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from twindex.images import Picture
from twindex.numerics import Codes

SHAPE = (32, 32)


def signatures(pictures: Sequence[Picture]) -> Codes:
    """(n, 32, 32) luma. Pillow works in integers and on one picture at a time, so batches change nothing."""
    squares = (picture.image.convert("L").resize(SHAPE, Image.Resampling.BICUBIC) for picture in pictures)
    return np.frombuffer(b"".join(square.tobytes() for square in squares), np.uint8).reshape(-1, *SHAPE)
