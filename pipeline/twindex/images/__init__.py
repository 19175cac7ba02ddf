"""From the bytes of an image file to a small, upright, 8-bit RGB picture."""

from twindex.images.decoding import Decode, Picture, decode, picture_of
from twindex.images.formats import SUFFIXES

__all__ = ["SUFFIXES", "Decode", "Picture", "decode", "picture_of"]
