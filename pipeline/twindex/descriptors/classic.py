"""Colour, layout and texture at 64 x 64 pixels, with nothing to learn or download."""

from collections.abc import Sequence

import numpy as np

from twindex.descriptors import dct, gist, histograms
from twindex.descriptors.pixels import SIDE, batches, grey_levels, squares
from twindex.descriptors.reduction import FeatureSpace
from twindex.images import Picture
from twindex.numerics import Array, Floats


class Classic:
    """Indexed colour histogram, DCT, colour histogram and GIST, each with a length of about 1."""

    name = "classic"
    side = SIDE
    blocks: tuple[int, ...] = (histograms.INDEXED_WIDTH, dct.WIDTH, histograms.CHANNEL_WIDTH, gist.WIDTH)
    dimensions = 128
    space = FeatureSpace()

    def describe(self, pictures: Sequence[Picture]) -> Floats:
        """(n, 832) features."""
        parts = [_describe(squares(batch, SIDE)) for batch in batches(pictures)]
        return np.concatenate(parts) if parts else np.empty((0, sum(self.blocks)), np.float32)

    def arrays(self) -> dict[str, Array]:
        """Empty: nothing is learned."""
        return {}


def _describe(pixels: Array) -> Floats:
    grey = grey_levels(pixels)
    colours = np.ascontiguousarray(pixels[..., ::2, ::2])  # a quarter of the pixels is enough to count
    return np.hstack(
        [
            histograms.indexed_histogram(colours),
            dct.low_frequencies(grey),
            histograms.channel_histogram(colours),
            np.sqrt(gist.gist(grey) / 32),
        ]
    )
