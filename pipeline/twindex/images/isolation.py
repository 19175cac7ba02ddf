"""Decoding in a child process, so that a file which crashes the decoder takes no worker with it."""

import io
import pickle
import select
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, BinaryIO

from twindex.errors import BadImageError
from twindex.images.decoding import Picture, decode
from twindex.limits import MAX_PIXELS
from twindex.processes import start_python

CRASHES = "it crashes the decoder, or needs more memory than there is"


class IsolatedDecoder(AbstractContextManager["IsolatedDecoder"]):
    """Starts its child when it is first used. A file is refused past `max_pixels`, or after `seconds`."""

    def __init__(self, max_pixels: int = MAX_PIXELS, seconds: float | None = None) -> None:
        self._max_pixels, self._seconds = max_pixels, seconds
        self._child: subprocess.Popen[bytes] | None = None

    def __exit__(self, *details: Any) -> None:
        if self._child:
            self._child.kill()
            with suppress(BrokenPipeError):
                self._child.communicate()
            self._child = None

    def decode(self, file: BinaryIO, side: int) -> Picture:
        """Like `images.decode`. A file is blamed only if it crashes again when retried in a new process."""
        request = file.read(), side, self._max_pixels
        for _ in range(2):
            child = self._child = self._child or start_python(__name__, stdout=subprocess.PIPE)
            assert child.stdin and child.stdout
            try:
                pickle.dump(request, child.stdin)
                child.stdin.flush()
                if self._seconds and not _is_readable(child.stdout, self._seconds):
                    self.__exit__()
                    raise BadImageError(f"it takes over {self._seconds:g} seconds to decode")
                answer: Picture | Exception = pickle.load(child.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                self.__exit__()
                continue
            if isinstance(answer, Exception):
                raise answer
            return answer
        raise BadImageError(CRASHES)


def _is_readable(pipe: IO[bytes], seconds: float) -> bool:
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    return bool(poll.poll(1000 * seconds))


def _serve() -> None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            data, side, max_pixels = pickle.load(sys.stdin.buffer)
            answer: Picture | Exception
            try:
                answer = decode(io.BytesIO(data), side, max_pixels)
            except (BadImageError, MemoryError) as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
