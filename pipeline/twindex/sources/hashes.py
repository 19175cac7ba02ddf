"""Content hashes, by which an item is recognised under any name."""

import io
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_digest

from twindex.numerics import Array

_WHOLE_BYTES = 64 << 20
_PIECE_BYTES = 1 << 20


def hashed(file: BinaryIO) -> tuple[bytes, BinaryIO]:
    """A file's 16-byte content hash, and its content again from the start.

    All but huge files are read once and held, so that the hash is of the very bytes that are decoded.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if size <= _WHOLE_BYTES:
        data = file.read(size)
        return xxh3_128(data).digest(), io.BytesIO(data)
    digest = xxh3_128()
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    file.seek(0)
    return digest.digest(), file


def zero_row_hash(width: int, dtype: str) -> bytes:
    """The content hash of a row of zeros."""
    return row_hashes(np.zeros((1, width), dtype)).tobytes()


def row_hashes(features: Array) -> Array:
    """(n, 16) uint8 content hashes. The type is part of the content, as it gives the bytes their meaning."""
    seed = xxh3_64_intdigest(features.dtype.name.encode())
    digests = b"".join([xxh3_128_digest(row, seed) for row in features.view(np.uint8)])
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)
