"""Distances by XOR and popcount, one code after another: the way for a few queries."""

from twindex.hamming.intrinsics import popcount
from twindex.numerics import Array, kernel


@kernel(inline="always")
def _measure(words: Array, query: Array, out: Array, width: int) -> None:
    for row in range(len(out)):
        total = 0
        for word in range(width):
            total += popcount(words[row * width + word] ^ query[word])
        out[row] = total


@kernel()
def measure(words: Array, query: Array, out: Array) -> None:
    """Fill (m,) `out` with the distances from a (w,) query to m codes, given as (m * w,) words."""
    # With a constant width, LLVM unrolls the words and vectorises across codes.
    width = len(query)
    if width == 1:
        _measure(words, query, out, 1)
    elif width == 2:
        _measure(words, query, out, 2)
    elif width == 4:
        _measure(words, query, out, 4)
    else:
        _measure(words, query, out, width)
