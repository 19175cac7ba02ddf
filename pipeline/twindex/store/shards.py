"""The bytes of a Zarr v3 shard: chunks, each followed by its CRC-32C, then an index of them.

zarr writes the metadata, and the tests read every array with it. Shards are packed here because zarr spends
about 0.2 ms on each chunk, and a query needs chunks small enough to read and check one by one.
"""

from collections.abc import Sequence

import google_crc32c
import numpy as np

from twindex.numerics import Array
from twindex.store.files import Bytes
from twindex.store.records import TEXT, Layout

CRC_BYTES = 4
_ABSENT = np.iinfo(np.uint64).max


def pack(layout: Layout, values: Array | Sequence[str]) -> bytes:
    """One shard from its rows. Chunks lie in order, so those of fixed size can be found without the index."""
    step = layout.chunk_rows
    index = np.full((layout.shard_rows // step, 2), _ABSENT, dtype="<u8")
    pieces: list[Bytes] = []
    offset = 0
    for number, start in enumerate(range(0, len(values), step)):
        chunk = _encode(layout, values[start : start + step])
        pieces += [chunk, _crc(chunk)]
        index[number] = offset, len(chunk) + CRC_BYTES
        offset += len(chunk) + CRC_BYTES
    return b"".join([*pieces, with_checksum(index.tobytes())])


def index_bytes(layout: Layout) -> int:
    return layout.shard_rows // layout.chunk_rows * 16 + CRC_BYTES


def with_checksum(body: bytes) -> bytes:
    return body + _crc(body)


def checked(piece: Bytes) -> bytes | None:
    """A chunk or an index without its checksum, or None if the two disagree."""
    body = bytes(piece[:-CRC_BYTES])
    return body if body and _crc(body) == piece[-CRC_BYTES:] else None


def decode(layout: Layout, chunk: bytes) -> Array:
    """All `chunk_rows` rows of a chunk, padding included."""
    if layout.dtype == TEXT:
        from numcodecs import VLenUTF8, Zstd

        texts: Array = VLenUTF8().decode(Zstd().decode(chunk))
        return texts
    return np.frombuffer(chunk, np.dtype(layout.dtype).newbyteorder("<")).reshape(-1, *layout.shape[1:])


def _encode(layout: Layout, values: Array | Sequence[str]) -> bytes:
    if layout.dtype == TEXT:
        from numcodecs import VLenUTF8, Zstd

        texts = np.array([*values, *[""] * (layout.chunk_rows - len(values))], dtype=object)
        return bytes(Zstd(level=3).encode(VLenUTF8().encode(texts)))
    rows = np.asarray(values, np.dtype(layout.dtype).newbyteorder("<"))
    return rows.tobytes().ljust(layout.chunk_rows * layout.row_bytes, b"\0")


def _crc(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(CRC_BYTES, "little")
