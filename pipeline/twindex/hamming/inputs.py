"""Check what the caller gave, and present it to the kernels as 64-bit words."""

from collections.abc import Iterator

import numpy as np

from twindex.errors import InputError
from twindex.limits import MAX_BITS
from twindex.numerics import Array, Codes

_COPIED_BYTES = 1 << 19
_VIEWED_BYTES = 1 << 24  # Python must still get to see Ctrl-C
_PIECE_STEP = 512


def checked_codes(codes: Codes, queries: Codes) -> tuple[Codes, Codes]:
    """Return both as (rows, bytes) uint8 arrays of one width, without a copy, or raise InputError."""
    codes, queries = np.asarray(codes), np.asarray(queries)
    for name, array in (("codes", codes), ("queries", queries)):
        if array.dtype != np.uint8:
            raise InputError(
                f"{name} must be packed bits of type uint8, not {array.dtype}: see numpy.packbits"
            )
        if array.ndim != 2:
            raise InputError(f"{name} must have the shape (rows, bytes), not {array.shape}")
    if codes.shape[1] != queries.shape[1]:
        raise InputError(
            f"codes are {codes.shape[1]} bytes wide but queries are {queries.shape[1]}: "
            "encode both with the same hasher"
        )
    if not 1 <= codes.shape[1] <= MAX_BITS // 8:
        raise InputError(f"codes must be 1 to {MAX_BITS // 8} bytes wide, not {codes.shape[1]}")
    return codes, queries


def as_words(codes: Codes) -> Array:
    """(n, bytes) as contiguous (n, words) uint64, padded with zeros. A view where the layout allows."""
    rows, width = codes.shape
    if not _viewable(codes):
        padded = np.zeros((rows, -(-width // 8) * 8), np.uint8)
        padded[:, :width] = codes
        codes = padded
    words = codes.view(np.uint64)
    words.flags.writeable = False  # one array type for numba, so each kernel is compiled once
    return words


def pieces(codes: Codes, rows: slice) -> Iterator[tuple[int, Array]]:
    """Yield the codes in `rows` in pieces: each one's first row, and its (m * w,) uint64 words."""
    size = _VIEWED_BYTES if _viewable(codes) else _COPIED_BYTES
    step = size // max(8, codes.shape[1]) // _PIECE_STEP * _PIECE_STEP
    for start in range(rows.start, rows.stop, step):
        yield start, as_words(codes[start : min(start + step, rows.stop)]).ravel()


def _viewable(codes: Codes) -> bool:
    return codes.shape[1] % 8 == 0 and codes.flags.c_contiguous and codes.ctypes.data % 8 == 0
