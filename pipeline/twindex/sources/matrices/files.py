"""One state of a file, which is read in that state or not at all."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from twindex.errors import InputError
from twindex.sources.listing import UNKNOWN_STAMP
from twindex.sources.trees import File, open_tree

_SETTLING_SECONDS = 5  # the coarsest file systems keep times in steps of two seconds
_POLL_SECONDS = 0.01


class FileChangedError(InputError):
    """Rows from two states of a file may belong to different keys, so the run cannot go on."""

    @classmethod
    def of(cls, name: str) -> "FileChangedError":
        return cls(f"{name} changed while it was read; run again once it is complete")


class FileVersion(NamedTuple):
    """The file `path` below `root`, for as long as it has this stamp. The path "" is `root` itself."""

    root: str
    path: str
    stamp: int

    @classmethod
    def of(cls, root: str, file: File) -> "FileVersion":
        """The version that a walk found or, if the file had only just been written, the one that follows."""
        version = cls(root, file.path, file.stamp)
        with as_input_errors(version.name):
            return version.settled() if file.stamp == UNKNOWN_STAMP else version

    @property
    def name(self) -> str:
        return f"{self.root}/{self.path}" if self.path else self.root

    def settled(self) -> "FileVersion":
        """The file's present version, once its last write is old enough that another would show."""
        tree, deadline = open_tree(self.root), time.monotonic() + _SETTLING_SECONDS
        while (stamp := tree.file(self.path).stamp) == UNKNOWN_STAMP:
            if time.monotonic() > deadline:
                raise FileChangedError.of(self.name)
            time.sleep(_POLL_SECONDS)
        return self._replace(stamp=stamp)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Raises FileChangedError on leaving if the file is no longer this version, whatever else failed."""
        with as_input_errors(self.name), open_tree(self.root).open(self.path) as file:
            _write_back(self, file)
            try:
                yield file
            finally:
                if self.settled() != self:
                    raise FileChangedError.of(self.name)


_written_back: set[FileVersion] = set()


def _write_back(version: FileVersion, file: BinaryIO) -> None:
    """Have the next write through a memory map change the file's stamp.

    Linux updates a file's times when a mapped page turns dirty, but not while it stays so. Once for each
    version is enough, and even a clean file's flush waits some milliseconds for the disk.
    """
    if version in _written_back:
        return
    with suppress(OSError):  # an object in S3, or a file system that cannot be written
        os.fdatasync(file.fileno())
    _written_back.add(version)


@contextmanager
def as_input_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
