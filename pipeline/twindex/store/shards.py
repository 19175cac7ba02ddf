"""The bytes of a Zarr v3 shard: chunks, each followed by its CRC-32C and a tag, then an index of them.

The CRC shows that a chunk is intact, and the tag that it is in the right place: it is a hash of the shard's
path and the chunk's number. Tags lie in the gaps that Zarr allows between chunks, so other readers skip them.

zarr writes the metadata, and the tests read every array with it. Shards are packed here because zarr spends
about 0.2 ms on each chunk, and a query needs chunks small enough to read and check one by one.
"""

from collections.abc import Sequence

import google_crc32c
import numpy as np
from xxhash import xxh3_64_digest

from twindex.numerics import Array
from twindex.store.files import Bytes
from twindex.store.records import TEXT, StoredArray

CRC_BYTES = 4
TAG_BYTES = 8
_ABSENT = np.iinfo(np.uint64).max


def pack(array: StoredArray, shard: int, values: Array | Sequence[str]) -> bytes:
    """One shard from its rows. Chunks lie in order, so those of fixed size can be found without the index."""
    step, path = array.chunk_rows, array.shard_path(shard)
    index = np.full((array.shard_rows // step, 2), _ABSENT, dtype="<u8")
    pieces: list[Bytes] = []
    offset = 0
    for number, start in enumerate(range(0, len(values), step)):
        chunk = _encode(array, values[start : start + step])
        pieces += [chunk, _crc(chunk), tag(path, number)]
        index[number] = offset, len(chunk) + CRC_BYTES
        offset += len(chunk) + CRC_BYTES + TAG_BYTES
    return b"".join([*pieces, with_checksum(index.tobytes())])


def tag(path: str, chunk: int) -> bytes:
    return xxh3_64_digest(path.encode(), chunk)


def index_bytes(array: StoredArray) -> int:
    return array.shard_rows // array.chunk_rows * 16 + CRC_BYTES


def shard_bytes(array: StoredArray, shard: int) -> int:
    """The size of a shard of numbers."""
    span = array.shard_span(shard)
    chunks: int = -(-(span.stop - span.start) // array.chunk_rows)
    return chunks * (array.chunk_rows * array.row_bytes + CRC_BYTES + TAG_BYTES) + index_bytes(array)


def with_checksum(body: bytes) -> bytes:
    return body + _crc(body)


def checked(piece: Bytes) -> bytes | None:
    """A chunk or an index without its checksum, or None if the two disagree."""
    body = bytes(piece[:-CRC_BYTES])
    return body if body and _crc(body) == piece[-CRC_BYTES:] else None


def decode(array: StoredArray, chunk: bytes) -> Array:
    """All `chunk_rows` rows of a chunk, padding included."""
    if array.dtype == TEXT:
        from numcodecs import VLenUTF8, Zstd

        texts: Array = VLenUTF8().decode(Zstd().decode(chunk))
        return texts
    return np.frombuffer(chunk, np.dtype(array.dtype).newbyteorder("<")).reshape(-1, *array.shape[1:])


def _encode(array: StoredArray, values: Array | Sequence[str]) -> bytes:
    if array.dtype == TEXT:
        from numcodecs import VLenUTF8, Zstd

        texts = np.array([*values, *[""] * (array.chunk_rows - len(values))], dtype=object)
        return bytes(Zstd(level=3).encode(VLenUTF8().encode(texts)))
    rows = np.asarray(values, np.dtype(array.dtype).newbyteorder("<"))
    return rows.tobytes().ljust(array.chunk_rows * array.row_bytes, b"\0")


def _crc(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(CRC_BYTES, "little")
