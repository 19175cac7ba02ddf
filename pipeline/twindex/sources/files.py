"""What a folder on disk and an S3 prefix have in common: the `Tree` protocol, and what a walk finds."""

import errno
from collections.abc import Callable, Hashable, Iterator
from typing import BinaryIO, NamedTuple, Protocol

DANGLING = "a link that leads nowhere"
TOO_LONG = "its path is too long for this system; shorten it"

NAME_ONLY_STAMP = 1
"""The stamp of a file whose content does not matter to the listing."""

NameTest = Callable[[str], bool]


class File(NamedTuple):
    path: str  # relative to the root, with "/"
    stamp: int
    link: bool = False


class Fault(NamedTuple):
    path: str  # a folder's ends in "/"
    reason: str
    passing: bool  # it may well be readable next time


class Entry(NamedTuple):
    """A file as a walk finds it."""

    path: str
    stamp: int
    link: bool
    size: int  # in bytes; 0 with NAME_ONLY_STAMP


class FolderLink(NamedTuple):
    """A symbolic link to a folder. A walk reports it, and `links.follow` decides whether to enter it."""

    path: str  # relative to the root, ending in "/"
    target: str  # absolute, free of links, ending in "/"


class Span(NamedTuple):
    """A run of one folder's names in sorted order, with everything below them. `Span()` is a whole tree."""

    folder: str = ""  # "" for the root, else a path that ends in "/"
    start: str = ""  # the first name; in S3, the key after which to go on
    stop: str = ""  # the first name beyond the span, or "" for the folder's end
    names: str = ""  # the names themselves, packed, where reading the folder again would cost too much
    link_depth: int = 0  # how many folder links lead here from the root
    skip: tuple[str, ...] = ()  # folders below it that are listed under another name


class Walked(NamedTuple):
    """The start of a span, and what is left of it."""

    found: list[Entry | Fault | FolderLink]  # sorted by path
    rest: list[Span]


class Tree(Protocol):
    """The path "" is the root itself, which may be a file. Failures are `OSError`s.

    Walks leave out the names that `ignored.py` describes, and any twindex index. They ask `stamped` about
    each file, by its name or path. A file that it turns down is not examined, and gets NAME_ONLY_STAMP.
    """

    def is_folder(self) -> bool: ...

    def walk(self, stamped: NameTest) -> Iterator[Entry | Fault]:
        """Every file, in any order, as it is found. Links to folders are followed."""

    def walk_span(self, span: Span, limit: int, stamped: NameTest) -> Walked:
        """About `limit` files from the start of a span, or all if it has fewer."""

    def file(self, path: str) -> File: ...

    def size(self, path: str) -> int: ...

    def entry(self, path: str) -> Hashable:
        """The same for all spellings of one name in one folder. A link is an entry of its own."""

    def open(self, path: str) -> BinaryIO: ...


def fault_of(path: str, error: OSError, missing: str = DANGLING) -> Fault:
    """`missing` is the reason to give if there is nothing at the path."""
    if error.errno == errno.EINVAL:
        return Fault(path, "not a regular file", passing=False)
    if error.errno == errno.ENAMETOOLONG:
        return Fault(path, TOO_LONG, passing=False)
    if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
        return Fault(path, missing, passing=False)
    return Fault(path, f"cannot be read: {error.strerror}", passing=True)
