"""The kinds of task that list an image source, and their form as text."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from twindex.sources.files import Entry, FolderLink, Span
from twindex.sources.listing import Cursor


class WalkTask(NamedTuple):
    """List a span of the tree, or all that a list of paths names."""

    span: Span
    followed: Sequence[FolderLink] = ()  # the links that this task is the first to enter


class ArchiveTask(NamedTuple):
    """List the members of some archives."""

    archives: Sequence[Entry]
    link_depth: int


class WaitingLinks(NamedTuple):
    """Links to folders, handed from wave to wave until it is known which of them to follow."""

    links: Sequence[FolderLink]


def to_cursor(task: WalkTask | ArchiveTask | WaitingLinks) -> Cursor:
    match task:
        case WalkTask(span, followed):
            return json.dumps(["walk", span, pack(followed)])
        case ArchiveTask(archives, link_depth):
            return json.dumps(["archives", pack(archives), link_depth])
        case WaitingLinks(links):
            return json.dumps(["links", pack(links)])


def from_cursor(cursor: Cursor) -> WalkTask | ArchiveTask | WaitingLinks:
    kind, *fields = json.loads(cursor)
    if kind == "walk":
        return WalkTask(Span(*fields[0]), [FolderLink(*link) for link in unpack(fields[1])])
    if kind == "archives":
        return ArchiveTask([Entry(*archive) for archive in unpack(fields[0])], fields[1])
    return WaitingLinks([FolderLink(*link) for link in unpack(fields[0])])


def pack(values: Sequence[Any]) -> str:
    """A list of names or records as short text."""
    return base64.b64encode(zlib.compress(json.dumps(values).encode(), 1)).decode()


def unpack(text: str) -> list[Any]:
    return list(json.loads(zlib.decompress(base64.b64decode(text))))
