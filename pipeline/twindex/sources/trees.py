"""A folder on disk and an S3 prefix, seen the same way: files to list and to open."""

import errno
import io
import os
import posixpath
import stat
import time
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from twindex.locations import MARKER, is_s3
from twindex.sources.listing import UNKNOWN_STAMP, stamp_of

_HOUSEKEEPING = frozenset(
    {"__macosx", "@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin", "system volume information"}
    | {"lost+found"}
)


class File(NamedTuple):
    path: str  # relative to the root, with "/"
    stamp: int
    link: bool = False


class Fault(NamedTuple):
    path: str  # a folder's ends in "/"
    reason: str
    passing: bool  # it may well be readable next time


class Tree(Protocol):
    """The path "" is the root itself, which may be a file. Failures are `OSError`s."""

    def is_folder(self) -> bool: ...

    def walk(self) -> Iterator[File | Fault]:
        """Every file, in any order, but for hidden ones, those of housekeeping and those of an index."""

    def file(self, path: str) -> File: ...

    def entry(self, path: str) -> Hashable:
        """The same for all spellings of one name in one folder. A link is an entry of its own."""

    def open(self, path: str) -> BinaryIO: ...


def open_tree(root: str) -> Tree:
    if is_s3(root):
        from twindex.sources.bucket import BucketTree

        return BucketTree(root)
    return LocalTree(root)


def is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in _HOUSEKEEPING


@dataclass(frozen=True)
class LocalTree:
    root: str

    def is_folder(self) -> bool:
        return stat.S_ISDIR(Path(self.root).stat().st_mode)

    def walk(self) -> Iterator[File | Fault]:
        # Each folder is entered once, by its real name if it has one here: links wait until the end.
        # A link to a folder above the root is a loop too.
        seen = {_identity(parent.stat()) for parent in Path(self.root).resolve().parents}
        folders = deque([("", False)])
        while folders:
            prefix, linked = folders.popleft()
            try:
                identity = _identity(Path(self.root, prefix).stat())
                if identity in seen:
                    continue
                seen.add(identity)
                with os.scandir(Path(self.root, prefix)) as found:
                    entries = sorted(found, key=lambda entry: entry.name)
            except OSError as error:
                if not prefix:
                    raise
                yield fault_of(prefix, error)
                continue
            if any(entry.name == MARKER for entry in entries):
                continue
            for entry in entries:
                if is_ignored(entry.name):
                    continue
                path = prefix + entry.name
                try:
                    status, link = entry.stat(), entry.is_symlink()
                except OSError as error:
                    yield fault_of(path, error)
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield File(path, _settled_stamp(status), linked or link)
                elif not stat.S_ISDIR(status.st_mode):
                    yield Fault(path, "not a regular file", passing=False)
                elif link:
                    folders.append((path + "/", True))
                else:
                    folders.appendleft((path + "/", linked))

    def file(self, path: str) -> File:
        target = Path(self.root, path)
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        return File(path, _settled_stamp(status), target.is_symlink())

    def entry(self, path: str) -> Hashable:
        target = Path(self.root, path)
        return _identity(target.parent.stat()), target.lstat().st_ino, target.name.casefold()

    def open(self, path: str) -> BinaryIO:
        name = posixpath.join(self.root, path) if path else self.root
        return io.BufferedReader(io.FileIO(name, opener=_open_at_once))


def _open_at_once(name: str, flags: int) -> int:
    """A named pipe without a writer reads as empty, and one with a writer is read to its end."""
    descriptor = os.open(name, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def fault_of(path: str, error: OSError, missing: str = "a link that leads nowhere") -> Fault:
    if error.errno == errno.EINVAL:
        return Fault(path, "not a regular file", passing=False)
    if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENAMETOOLONG):
        return Fault(path, missing, passing=False)
    return Fault(path, f"cannot be read: {error.strerror}", passing=True)


def _settled_stamp(status: os.stat_result) -> int:
    """Tools can set the modification time back, and two folders that swap names change neither time."""
    changed = status.st_ctime_ns
    tick = 20_000_000 if changed % 10_000_000 else 2_000_000_000
    if abs(time.time_ns() - changed) < tick:
        # Another write within the same tick of the file system's clock would leave no trace.
        return UNKNOWN_STAMP
    return stamp_of(status.st_size, status.st_mtime_ns, changed, status.st_ino)
