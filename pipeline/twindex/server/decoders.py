"""A few child processes that decode pictures, so that no file can crash or stall the server."""

import os
from queue import LifoQueue
from typing import BinaryIO

from twindex.errors import BadImageError
from twindex.images import Picture
from twindex.images.isolation import CRASHES, IsolatedDecoder
from twindex.server import limits

_FEWEST, _MOST = 2, 4  # each may hold one whole decoded picture


class Decoders:
    """Threads may share it. A process starts when it is first needed, and again after a crash."""

    def __init__(self, max_pixels: int) -> None:
        count = min(_MOST, max(_FEWEST, os.cpu_count() or 1))
        self._all = [IsolatedDecoder(max_pixels, limits.DECODING_SECONDS) for _ in range(count)]
        self._idle: LifoQueue[IsolatedDecoder] = LifoQueue()
        for decoder in self._all:
            self._idle.put(decoder)

    def decode(self, file: BinaryIO, side: int) -> Picture:
        """Like `images.decode`, once a process is free."""
        decoder = self._idle.get()
        try:
            return decoder.decode(file, side)
        except MemoryError:
            raise BadImageError(CRASHES) from None
        finally:
            self._idle.put(decoder)

    def close(self) -> None:
        for decoder in self._all:
            decoder.__exit__()
