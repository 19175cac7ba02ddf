"""A folder on disk.

A walk does its work for each file on plain strings, because `pathlib` would take longer than the disk.
"""
# ruff: noqa: PTH116, PTH208

import errno
import io
import math
import os
import posixpath
import stat
import time
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from twindex.locations import MARKER
from twindex.sources.cursors import pack, unpack
from twindex.sources.files import (
    NAME_ONLY_STAMP,
    Entry,
    Fault,
    File,
    FolderLink,
    NameTest,
    Span,
    Walked,
    fault_of,
)
from twindex.sources.ignored import is_ignored_folder
from twindex.sources.links import folders_above, follow, real_folder
from twindex.sources.listing import UNKNOWN_STAMP, stamp_of

_LINK = "\0"
"""Ends the name of a symbolic link, as "/" ends a folder's. Names so marked sort as the paths below do."""

_MOST_SPANS = 64
"""Subfolders of unknown size are shared out among at most about this many tasks."""


@dataclass(frozen=True)
class LocalTree:
    root: str

    def is_folder(self) -> bool:
        return stat.S_ISDIR(os.stat(self.root).st_mode)

    def walk(self, stamped: NameTest) -> Iterator[Entry | Fault]:
        followed: list[FolderLink] = []
        folders, skip = [""], tuple[str, ...]()
        while folders:
            reader, links = _Reader(self.root, stamped, bool(followed), skip), []
            while folders:
                folder = folders.pop()
                try:
                    for name in reader.names(folder):
                        if name[-1] == "/":
                            folders.append(folder + name)
                        elif isinstance(found := reader.examine(folder, name), FolderLink):
                            links.append(found)
                        elif found:
                            yield found
                except OSError as error:
                    yield _folder_fault(folder, error)
            chosen, skip = follow(self.root, links, followed)
            followed += chosen
            folders = [link.path for link in chosen]

    def walk_span(self, span: Span, limit: int, stamped: NameTest) -> Walked:
        reader = _Reader(self.root, stamped, span.link_depth > 0, span.skip)
        try:
            stack = [_resume(reader, span, limit)]
        except OSError as error:
            return Walked([_folder_fault(span.folder, error)], [])
        found: list[Entry | Fault | FolderLink] = []
        count = 0
        while stack:
            level = stack[-1]
            left = len(level.names) - level.done
            if not left:
                stack.pop()
                continue
            name = level.names[level.done]
            # The last few files of a folder are not worth a task of their own.
            if count >= limit and (name[-1] == "/" or left > limit // 8):
                break
            level.done += 1
            count += 1
            if name[-1] != "/":
                if each := reader.examine(level.folder, name):
                    found.append(each)
                continue
            level.entered += 1
            folder = level.folder + name
            try:
                names = sorted(reader.names(folder))
            except OSError as error:
                found.append(_folder_fault(folder, error))
            else:
                stack.append(_Level(folder, names, carried=len(names) > limit, count_before=count))
        return Walked(found, [rest for level in stack for rest in _share_out(level, span, count, limit)])

    def file(self, path: str) -> File:
        target = self._absolute(path)
        status = os.lstat(target)
        if link := stat.S_ISLNK(status.st_mode):
            status = os.stat(target)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        return File(path, _settled_stamp(status), link)

    def size(self, path: str) -> int:
        return os.stat(self._absolute(path)).st_size

    def entry(self, path: str) -> Hashable:
        target = Path(self.root, path)
        return os.path.realpath(target.parent), target.lstat().st_ino, target.name.casefold()

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(io.FileIO(self._absolute(path), opener=_open_at_once))

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.root, path) if path else self.root


class _Reader:
    """Reads folders and examines their files, for one walk. `linked`: the walk is below a folder link."""

    def __init__(self, root: str, stamped: NameTest, linked: bool, skip: Sequence[str]) -> None:
        self._root, self._stamped, self._linked = root.rstrip("/") + "/", stamped, linked
        self._skip = frozenset(skip)
        self._identity = lru_cache(1024)(self._read_identity)

    def names(self, folder: str) -> Iterator[str]:
        """The names that are not ignored, in any order, with folders and links marked."""
        where = self._root + folder
        if folder in self._skip or os.path.lexists(where + MARKER) or self._is_loop(folder):
            return
        with os.scandir(where[:-1] or "/") as entries:
            for entry in entries:
                name = entry.name
                if name[0] == ".":
                    continue
                if entry.is_symlink():
                    if not is_ignored_folder(name, where[:-1]):
                        yield name + _LINK
                elif not entry.is_dir():
                    yield name
                elif not is_ignored_folder(name, where[:-1]):
                    yield name + "/"

    def examine(self, folder: str, name: str) -> Entry | Fault | FolderLink | None:
        """None for a pipe or the like with the name of a side file."""
        if link := name[-1] == _LINK:
            name = name[:-1]
        path, stamped = folder + name, self._stamped(name)
        if stamped or link:
            try:
                status = os.stat(self._root + path)
            except OSError as error:
                return fault_of(path, error) if link else _listed_fault(path, error)
            if not stat.S_ISREG(status.st_mode):
                if link and stat.S_ISDIR(status.st_mode):
                    return FolderLink(path + "/", real_folder(self._root + path))
                return Fault(path, "not a regular file", passing=False) if stamped else None
        if stamped:
            return Entry(path, _settled_stamp(status), link or self._linked, status.st_size)
        return Entry(path, NAME_ONLY_STAMP, link or self._linked, 0)

    def _is_loop(self, folder: str) -> bool:
        """A file server that resolves links itself shows a link to a parent as an ordinary folder.

        Different folders can share an inode number, so the names in the two must be the same as well.
        """
        identity = self._identity(folder)
        return any(
            self._identity(parent) == identity
            and set(os.listdir(self._root + parent)) == set(os.listdir(self._root + folder))
            for parent in folders_above(folder)
        )

    def _read_identity(self, folder: str) -> tuple[int, int, int]:
        status = os.stat(self._root + folder)
        return status.st_dev, status.st_ino, status.st_ctime_ns


@dataclass(slots=True)
class _Level:
    """A folder that a walk has entered and not yet finished."""

    folder: str
    names: list[str]  # sorted
    carried: bool  # spans of it carry their names
    stop: str = ""
    count_before: int = 0  # names that the walk had passed when it came here
    done: int = 0  # of `names`
    entered: int = 0  # subfolders among those


def _resume(reader: _Reader, span: Span, limit: int) -> _Level:
    if span.names:
        return _Level(span.folder, unpack(span.names), carried=True)
    names = sorted(reader.names(span.folder))
    if span.start and not names:
        raise OSError(errno.EIO, "it was emptied during the listing, or is not mounted on every worker")
    end = bisect_left(names, span.stop) if span.stop else len(names)
    return _Level(span.folder, names[bisect_left(names, span.start) : end], len(names) > limit, span.stop)


def _share_out(level: _Level, whole: Span, count: int, limit: int) -> Iterator[Span]:
    """Cut what is left of a folder into spans of about `limit` files, which can be listed side by side.

    Its subfolders are taken to be a quarter larger than those seen so far, so that most spans fit one task.
    """
    names = level.names[level.done :]
    subfolders = sum(name[-1] == "/" for name in names)
    below = count - level.count_before - level.done
    guess = 1.25 * below / level.entered if level.entered else limit / 8
    folder_weight = math.ceil(min(1 + guess, _MOST_SPANS * limit / max(subfolders, 1)))
    starts, weight = [], limit
    for at, name in enumerate(names):
        if weight >= limit:
            starts.append(at)
            weight = 0
        weight += folder_weight if name[-1] == "/" else 1
    for start, end in zip(starts, [*starts[1:], len(names)], strict=False):
        yield whole._replace(
            folder=level.folder,
            start=names[start],
            stop=names[end] if end < len(names) else level.stop,
            names=pack(names[start:end]) if level.carried else "",
        )


def _folder_fault(folder: str, error: OSError) -> Fault:
    """Without its root there is no source, so that error is raised again."""
    if not folder:
        raise error
    return _listed_fault(folder, error)


def _listed_fault(path: str, error: OSError) -> Fault:
    """A name that was there a moment ago may be on a disk that has dropped out, so it is not yet deleted."""
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return Fault(path, "it disappeared during the listing", passing=True)
    return fault_of(path, error)


def _open_at_once(name: str, flags: int) -> int:
    """A named pipe without a writer reads as empty, and one with a writer is read to its end."""
    descriptor = os.open(name, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def _settled_stamp(status: os.stat_result) -> int:
    """A file's stamp, or UNKNOWN_STAMP if it was written just now.

    The change time counts because tools can set the modification time back, and the inode number because
    two folders that swap names change neither time.
    """
    changed = status.st_ctime_ns
    tick = 20_000_000 if changed % 10_000_000 else 2_000_000_000
    if abs(time.time_ns() - changed) < tick:
        # Another write within the same tick of the file system's clock would leave no trace.
        return UNKNOWN_STAMP
    return stamp_of(status.st_size, status.st_mtime_ns, changed, status.st_ino)
