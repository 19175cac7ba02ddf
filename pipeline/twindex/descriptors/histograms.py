"""The two colour blocks. Both hold square roots of shares, between which L2 is the Hellinger distance."""

from functools import cache

import numpy as np
from PIL import Image

from twindex.numerics import Array, Floats

INDEXED_WIDTH = 64
CHANNEL_WIDTH = 192

_LEVELS = CHANNEL_WIDTH // 3
_HUES, _SHADES, _GREYS = 9, 3, 10


def indexed_histogram(pixels: Array) -> Floats:
    """(n, 3, side, side) uint8 RGB to (n, 64), over a fixed palette."""
    coarse = (pixels >> 3).astype(np.uint16)
    colours = _palette().take(coarse[:, 0] << 10 | coarse[:, 1] << 5 | coarse[:, 2], mode="wrap")
    return np.sqrt(_shares(colours, INDEXED_WIDTH))


def channel_histogram(pixels: Array) -> Floats:
    """(n, 3, side, side) uint8 RGB to (n, 192): 64 levels each of brightness, red-green and yellow-blue.

    Histograms of red, green and blue would all three say much the same thing: how bright the picture is.
    """
    red, green, blue = pixels.astype(np.int16).transpose(1, 0, 2, 3)
    levels = np.empty(pixels.shape, dtype=np.int16)
    levels[:, 0] = (red + 2 * green + blue) >> 4
    levels[:, 1] = ((red - green + 2) >> 2).clip(-32, 31) + (_LEVELS + 32)
    levels[:, 2] = ((red + green - 2 * blue + 4) >> 3).clip(-32, 31) + (2 * _LEVELS + 32)
    shares = _shares(levels, CHANNEL_WIDTH).reshape(-1, 3, _LEVELS)
    # Spread over neighbouring levels, so that a flat area moved by one level still overlaps itself.
    padded = np.concatenate([shares[..., :1], shares, shares[..., -1:]], axis=2)
    spread = (padded[..., :-2] + 2 * shares + padded[..., 2:]) / 4
    roots: Array = np.sqrt(spread)
    return roots.reshape(-1, CHANNEL_WIDTH)


def _shares(bins: Array, width: int) -> Floats:
    counts = np.array([np.bincount(image.ravel(), minlength=width) for image in bins], dtype=np.float32)
    counts /= bins[0].size
    return counts


@cache
def _palette() -> Array:
    """The entry of each 15-bit colour: nine hues, dull or vivid, in three shades each, and ten greys."""
    cube = (np.indices((32, 32, 32), dtype=np.uint8).reshape(3, 1, -1).transpose(1, 2, 0) << 3) + 4
    hue, saturation, value = np.asarray(Image.fromarray(cube).convert("HSV"), dtype=np.int32)[0].T
    sector = (hue * _HUES + 128) // 256 % _HUES  # pure red lies in the middle of the first
    coloured = (2 * sector + (saturation >= 128)) * _SHADES + value * _SHADES // 256
    # Near black, one step of a channel is a large saturation, but no visible colour.
    grey = (saturation < 40) | (saturation * value < 12 * 255)
    entries: Array = np.where(grey, INDEXED_WIDTH - _GREYS + value * _GREYS // 256, coloured).astype(np.uint8)
    return entries
