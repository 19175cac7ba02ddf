"""Reading rows of a stored array. Only the chunks that hold them are read, and each is checked."""

from collections.abc import Iterator

import numpy as np

from twindex.numerics import Array
from twindex.store import shards
from twindex.store.files import Bytes, Files
from twindex.store.records import TEXT, Group, StoredArray, damage

_READ_BYTES = 8 << 20


class Reader:
    def __init__(self, files: Files, array: StoredArray) -> None:
        self.array = array
        self.dtype = np.dtype(object if array.dtype == TEXT else array.dtype)
        self._files = files
        self._sized: set[int] = set()

    def read(self, span: slice = slice(None)) -> Array:
        """A run of rows; all of them by default."""
        start, stop, _ = span.indices(self.array.rows)
        step = self.array.chunk_rows
        values = np.empty((stop - start, *self.array.shape[1:]), self.dtype)
        if values.size:
            for number, chunk in self.chunks(np.arange(start // step, -(-stop // step))):
                low, high = max(start, number * step), min(stop, (number + 1) * step)
                values[low - start : high - start] = chunk[low - number * step : high - number * step]
        return values

    def take(self, rows: Array) -> Array:
        """The given rows, in the given order."""
        order = np.argsort(rows, kind="stable")
        numbers, within = np.divmod(rows[order], self.array.chunk_rows)
        wanted, firsts = np.unique(numbers, return_index=True)
        bounds = [*firsts.tolist(), len(rows)]
        values = np.empty((len(rows), *self.array.shape[1:]), self.dtype)
        for place, (_, chunk) in enumerate(self.chunks(wanted)):
            run = slice(bounds[place], bounds[place + 1])
            values[order[run]] = chunk[within[run]]
        return values

    def chunks(self, numbers: Array) -> Iterator[tuple[int, Array]]:
        """Each chunk of the ascending `numbers`, with its number."""
        array = self.array
        per_shard = array.shard_rows // array.chunk_rows
        per_read = per_shard
        if array.dtype != TEXT:
            per_read = max(1, _READ_BYTES // (array.chunk_rows * array.row_bytes))
        for run in np.split(numbers, np.flatnonzero(np.diff(numbers // per_shard)) + 1):
            for start in range(0, len(run), per_read):
                some = run[start : start + per_read]
                bodies = self._fetch(int(some[0]) // per_shard, some % per_shard)
                for number, body in zip(some.tolist(), bodies, strict=True):
                    yield number, shards.decode(array, body)

    def _fetch(self, shard: int, chunks: Array) -> list[bytes]:
        array, files = self.array, self._files
        path, size = array.shard_path(shard), array.shards[shard].size
        try:
            if shard not in self._sized and (found := files.size(path)) != size:
                raise damage(files, path, f"has {found:,} bytes in place of {size:,}")
            self._sized.add(shard)
            if array.dtype == TEXT:
                (index,) = files.read_ranges(path, [(size - shards.index_bytes(array), size)])
                starts, lengths = np.frombuffer(self._check(path, index), "<u8").reshape(-1, 2)[chunks].T
                ends = starts + lengths
            else:
                length = array.chunk_rows * array.row_bytes + shards.CRC_BYTES
                starts, ends = chunks * length, (chunks + 1) * length
            pieces = files.read_ranges(path, list(zip(starts.tolist(), ends.tolist(), strict=True)))
        except FileNotFoundError:
            raise damage(files, path, "is missing") from None
        return [self._check(path, piece) for piece in pieces]

    def _check(self, path: str, piece: Bytes) -> bytes:
        body = shards.checked(piece)
        if body is None:
            raise damage(self._files, path, "fails its checksum")
        return body


def read_group(files: Files, group: Group) -> dict[str, Array]:
    return {name: Reader(files, array).read() for name, array in group.arrays.items()}
