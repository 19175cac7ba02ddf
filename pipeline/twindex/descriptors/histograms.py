"""The two colour blocks. Both hold square roots of shares, between which L2 is the Hellinger distance."""

import numpy as np

from twindex.numerics import Array, Floats

INDEXED_WIDTH = 64
CHANNEL_WIDTH = 192


def indexed_histogram(pixels: Array) -> Floats:
    """(n, 3, side, side) uint8 to (n, 64): a fixed palette of four levels a channel."""
    levels = pixels >> 6
    return _root_shares(levels[:, 0] * 16 + levels[:, 1] * 4 + levels[:, 2], INDEXED_WIDTH)


def channel_histogram(pixels: Array) -> Floats:
    """(n, 3, side, side) uint8 to (n, 192): 64 levels of each channel."""
    return _root_shares((pixels >> 2) + np.array([0, 64, 128], np.uint8)[:, None, None], CHANNEL_WIDTH)


def _root_shares(bins: Array, width: int) -> Floats:
    counts = np.array([np.bincount(image.ravel(), minlength=width) for image in bins], dtype=np.float32)
    shares: Floats = np.sqrt(counts / bins[0].size)
    return shares
