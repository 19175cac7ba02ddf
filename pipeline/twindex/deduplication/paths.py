"""Items as the paths that a script would delete, and which of those paths lead to one and the same file."""

import os
import posixpath
from collections.abc import Hashable
from pathlib import Path

from twindex.deduplication.originals import archive_of
from twindex.locations import is_s3
from twindex.sources.keys import name_of


def path_of(root: str, key: str) -> str:
    """An absolute path or an `s3://` URL. A member of an archive is `ARCHIVE/NAME`, never the archive."""
    return posixpath.join(root, name_of(key))


def is_link(root: str, key: str) -> bool:
    """Whether the item's own name is a symbolic link, and not just that of a folder above it."""
    return not is_s3(root) and os.path.islink(path_of(root, key))  # noqa: PTH114


def identities(root: str, key: str) -> set[Hashable]:
    """Values of which two items share one if they are the same file. Empty if the file cannot be examined.

    Symbolic links show in the real path. Hard links, and a folder that is mounted twice, show in the inode
    number. The device is left out, as two mounts of one network folder differ in it.
    """
    if is_s3(root):
        return {path_of(root, key)}
    path = Path(path_of(root, key))
    member = ""
    if (archive := archive_of(key)) and Path(path_of(root, archive)).is_file():
        path, member = Path(path_of(root, archive)), key[len(archive) :]
    try:
        status = path.stat()
        return {(path.resolve(), member), (status.st_ino, status.st_size, member)}
    except OSError:
        return set()
