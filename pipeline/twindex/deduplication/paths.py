"""Items as the paths that a script would delete, and which of those paths lead to one and the same file."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from twindex.deduplication.originals import archive_of
from twindex.locations import is_s3
from twindex.sources.keys import name_of
from twindex.sources.roots import Root, TableRoot, split_key


def path_of(root: Root, key: str) -> str:
    """An absolute path or an `s3://` URL. A member of an archive is `ARCHIVE/NAME`, never the archive.

    A row of a table has no path, and goes by its key.
    """
    folder, own_key = split_key(root, key)
    return key if isinstance(folder, TableRoot) else posixpath.join(folder, name_of(own_key))


def is_link(root: Root, key: str) -> bool:
    """Whether the item's own name is a symbolic link, and not just that of a folder above it."""
    return not is_s3(path := path_of(root, key)) and os.path.islink(path)  # noqa: PTH114


class KeptFiles:
    """Items that stay. Another name for one of their files frees nothing, and may be the only real one."""

    def __init__(self, root: Root, keys: Sequence[str]) -> None:
        """The first of the `keys` is the keeper."""
        self._real_folder = cache(os.path.realpath)  # a flood has thousands of files in one
        files = [_examine(root, key, self._real_folder) for key in keys]
        self._has_keeper = files[0] is not None
        self._identities = {each for file in files if file for each in file.identities}
        self._by_looks: dict[Hashable, list[os.stat_result]] = defaultdict(list)
        for file in files:
            if file and file.status:
                self._by_looks[file.looks].append(file.status)

    def allow_dropping(self, root: Root, key: str) -> bool:
        """Whether the keeper is there, and this item is surely a file of its own."""
        file = _examine(root, key, self._real_folder)
        if not (self._has_keeper and file and self._identities.isdisjoint(file.identities)):
            return False
        alike = self._by_looks.get(file.looks, ())
        return not any(file.status and _may_be_mounted_twice(file.status, kept) for kept in alike)


class _File(NamedTuple):
    identities: set[Hashable]  # two items that share one are the same file
    looks: Hashable = None  # its name, size and time, which any mount shows alike
    status: os.stat_result | None = None


def _examine(root: Root, key: str, real_folder: Callable[[str], str]) -> _File | None:
    """None if the file cannot be examined.

    Symbolic links show in the real path. Hard links, and most second mounts of a folder, show in the inode
    number. The device is left out, as two mounts of one network folder differ in it.
    """
    root, key = split_key(root, key)
    if isinstance(root, TableRoot):
        return _File({(root if is_s3(root) else os.path.realpath(root), key)})
    if is_s3(root):
        return _File({path_of(root, key)})
    path, member = path_of(root, key), ""
    if (archive := archive_of(key)) and Path(path_of(root, archive)).is_file():
        path, member = path_of(root, archive), key[len(archive) :]
    try:
        if stat.S_ISLNK((status := Path(path).stat(follow_symlinks=False)).st_mode):
            status, path = Path(path).stat(), os.path.realpath(path)
    except OSError:
        return None
    folder, name = posixpath.split(path)
    identities: set[Hashable] = {(real_folder(folder), name, member), (status.st_ino, status.st_size, member)}
    return _File(identities, (name, member, status.st_size, int(status.st_mtime)), status)


def _may_be_mounted_twice(one: os.stat_result, other: os.stat_result) -> bool:
    """For two files that look alike. Some network and FUSE mounts make up their inode numbers.

    A real copy has a change time of its own, even if it kept the modification time. A mount that knows no
    change time repeats the modification time, and so proves nothing.
    """
    changed = {int(one.st_ctime), int(other.st_ctime)}
    return one.st_dev != other.st_dev and (len(changed) == 1 or int(one.st_mtime) in changed)
