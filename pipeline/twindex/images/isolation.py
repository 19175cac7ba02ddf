"""Decoding in a child process, so that a file which crashes the decoder takes no worker with it."""

import io
import pickle
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from typing import Any, BinaryIO

from twindex.errors import BadImageError
from twindex.images.decoding import Picture, decode
from twindex.processes import start_python

CRASHES = "it crashes the decoder, or needs more memory than there is"


class IsolatedDecoder(AbstractContextManager["IsolatedDecoder"]):
    """Starts its child when it is first used."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __exit__(self, *details: Any) -> None:
        if self._child:
            self._child.kill()
            with suppress(BrokenPipeError):
                self._child.communicate()
            self._child = None

    def decode(self, file: BinaryIO, side: int) -> Picture:
        """Like `images.decode`. A file is blamed only if it crashes again when retried in a new process."""
        request = file.read(), side
        for _ in range(2):
            child = self._child = self._child or start_python(__name__, stdout=subprocess.PIPE)
            assert child.stdin and child.stdout
            try:
                pickle.dump(request, child.stdin)
                child.stdin.flush()
                answer: Picture | Exception = pickle.load(child.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                self.__exit__()
                continue
            if isinstance(answer, Exception):
                raise answer
            return answer
        raise BadImageError(CRASHES)


def _serve() -> None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            data, side = pickle.load(sys.stdin.buffer)
            answer: Picture | Exception
            try:
                answer = decode(io.BytesIO(data), side)
            except (BadImageError, MemoryError) as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
