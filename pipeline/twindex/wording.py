"""Text for people, in a terminal or on a page."""

import re

# Control codes, line separators, marks that reorder text, and stand-ins for bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_QUOTED = 40
# 1 - cosine is half a squared distance between float64 unit vectors, so their rounding leaves about 1e-32.
COSINE_ROUNDING = 1e-28


def visible(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def quoted(text: str) -> str:
    """The start of a user's text, in quotes, for a message."""
    return repr(text[:_MOST_QUOTED] + ("..." if len(text) > _MOST_QUOTED else ""))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def distance_text(distance: float, cosine: bool) -> str:
    """`cosine` is whether that is the index's metric. An L2 distance is real however small it is."""
    if isinstance(distance, int):
        return str(distance)
    if cosine and abs(distance) < COSINE_ROUNDING:
        distance = 0.0
    return f"{distance:.4f}" if distance == 0 or 1e-3 <= abs(distance) < 1e7 else f"{distance:.2e}"
