"""What the tar and zip readers say about one file inside an archive."""

import posixpath
from collections.abc import Callable
from typing import NamedTuple


class Member(NamedTuple):
    """Where a file lies in an archive: enough to read it without listing the archive again."""

    archive: str
    offset: int  # in bytes: of the content in a tar (once decompressed), of the local header in a zip
    size: int  # in bytes, once decompressed
    streamed: bool = False  # in a compressed tar, which can only be read from its start
    zipped: tuple[int, int, int] | None = None  # compression method, compressed size and CRC-32


class ArchiveEntry(NamedTuple):
    """A file that listing an archive has come to. It may or may not be an image."""

    name: str  # as `tidy_name` gives it; an archive can hold one name more than once
    member: Member
    problem: str | None  # why it cannot be read, if its header shows that
    read_head: Callable[[], bytes]  # gives its first bytes, or raises `BadImageError`


def tidy_name(name: str) -> str:
    """A member's name as a plain relative path: `./a//b/../c.jpg` becomes `a/c.jpg`."""
    return posixpath.normpath("/" + name).lstrip("/")
