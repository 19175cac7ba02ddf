"""Reading rows of a stored array. Only the chunks that hold them are read, and each is checked."""

from collections.abc import Iterator

import numpy as np

from twindex.numerics import Array
from twindex.store import shards
from twindex.store.files import Bytes, Files
from twindex.store.records import TEXT, ArrayGroup, StoredArray, damage, read_checked, wrong_size

_READ_BYTES = 8 << 20


class Reader:
    """Reads one array. A missing, altered or misplaced file raises a `DamageError` that names it."""

    def __init__(self, files: Files, array: StoredArray) -> None:
        self.array = array
        self.dtype = np.dtype(object if array.dtype == TEXT else array.dtype)
        self._files = files
        self._sizes: dict[int, int] = {}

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
        """The checked contents of those chunks of one shard."""
        array, path = self.array, self.array.shard_path(shard)
        tag_bytes = shards.TAG_BYTES if array.tagged else 0
        try:
            size = self._checked_size(shard)
            if array.dtype == TEXT:
                (index,) = self._files.read_ranges(path, [(size - shards.index_bytes(array), size)])
                starts, lengths = np.frombuffer(self._intact(path, index), "<u8").reshape(-1, 2)[chunks].T
                ends = starts + lengths + tag_bytes
            else:
                stride = array.chunk_rows * array.row_bytes + shards.CRC_BYTES + tag_bytes
                starts, ends = chunks * stride, (chunks + 1) * stride
            pieces = self._files.read_ranges(path, list(zip(starts.tolist(), ends.tolist(), strict=True)))
        except FileNotFoundError:
            raise damage(self._files, path, "is missing") from None
        bodies = []
        for chunk, piece in zip(chunks.tolist(), pieces, strict=True):
            end = len(piece) - tag_bytes
            bodies.append(self._intact(path, memoryview(piece)[:end]))
            if array.tagged and piece[end:] != shards.tag(path, chunk):
                raise damage(self._files, path, "holds data that belongs elsewhere")
        return bodies

    def _checked_size(self, shard: int) -> int:
        """The size of a shard's file, after the checks that are made once for each file."""
        if shard not in self._sizes:
            array, path = self.array, self.array.shard_path(shard)
            if array.shards is not None:
                # Without tags, only the checksum of the whole file shows that it is the right one.
                size = len(read_checked(self._files, path, array.shards[shard]))
            else:
                size = self._files.size(path)
                if array.dtype != TEXT and size != (expected := shards.shard_bytes(array, shard)):
                    raise damage(self._files, path, wrong_size(size, expected))
                if size < shards.index_bytes(array):
                    raise damage(self._files, path, "is cut short")
            self._sizes[shard] = size
        return self._sizes[shard]

    def _intact(self, path: str, piece: Bytes) -> bytes:
        body = shards.checked(piece)
        if body is None:
            raise damage(self._files, path, "fails its checksum")
        return body


class BlankReader(Reader):
    """Stands in for a text array that a segment does not store, as all its rows would be empty."""

    def chunks(self, numbers: Array) -> Iterator[tuple[int, Array]]:
        blank = np.full(self.array.chunk_rows, "", object)
        return ((number, blank) for number in numbers.tolist())


def read_group(files: Files, group: ArrayGroup) -> dict[str, Array]:
    return {name: Reader(files, array).read() for name, array in group.arrays.items()}
