"""From the bytes of an image file to a small, upright, 8-bit RGB picture."""

from twindex.images.decoding import Picture, decode, picture_of
from twindex.images.formats import SUFFIXES

__all__ = ["SUFFIXES", "Picture", "decode", "picture_of"]
