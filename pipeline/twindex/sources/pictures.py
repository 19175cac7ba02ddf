"""Image files as a source."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any, BinaryIO, Literal

from twindex.errors import InputError
from twindex.sources.archives import Member, MemberReader, is_archive, list_archive
from twindex.sources.candidates import may_hold_images, relevant, stamp_for
from twindex.sources.cursors import ArchiveTask, WaitingLinks, WalkTask, from_cursor, pack, to_cursor
from twindex.sources.files import Entry, Fault, File, FolderLink, Span, Tree
from twindex.sources.keys import name_of
from twindex.sources.left_out import left_out_remarks
from twindex.sources.links import follow
from twindex.sources.listing import UNKNOWN_STAMP, Cursor, Listing, ListingOptions
from twindex.sources.parts import archives_part, empty_part, files_part, joined
from twindex.sources.pathlists import listed_files
from twindex.sources.readers import ItemReader, PictureReader
from twindex.sources.trees import has_file, open_tree

_KEPT_ARCHIVES = 8
_MEMBER_MARK = b"\0"  # starts a packed `Member`, as it can start no path
_compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Opener = Callable[[Any], BinaryIO]


@dataclass(frozen=True)
class ImageSource:
    """A folder, an archive or a list of paths. `protocol.Source` describes its methods.

    An item's place is its path from `root`, or a `Member` of an archive. Files come first, sorted by path,
    and then the members of each archive. What lies behind links to folders follows, in the same way.
    """

    location: str
    kind: Literal["folder", "archive", "list", "parquet"] = "folder"
    part_files: int = 32_768  # about how many files one task lists

    @property
    def root(self) -> str:
        return self.location if self.kind == "folder" else self.location.rpartition("/")[0] or "/"

    @property
    def row_type(self) -> None:
        return None

    @property
    def has_columns(self) -> bool:
        return False

    def first_cursors(self) -> list[Cursor]:
        return [to_cursor(WalkTask(Span()))]

    def list_part(self, cursor: Cursor, context: ListingOptions) -> Listing:
        tree, task = open_tree(self.root), from_cursor(cursor)
        if isinstance(task, WaitingLinks):
            part = empty_part()
            part.further = [cursor]
            return part
        if isinstance(task, ArchiveTask):
            return archives_part(tree, task, context.archive_cache, self.part_files)
        with self._listing_errors():
            if self.kind != "folder":
                named = sorted((_with_size(tree, found) for found in self._named(tree)), key=itemgetter(0))
                return files_part(tree, task.span, named, all_images=True)
            walked, rest = tree.walk_span(task.span, self.part_files, may_hold_images)
        found = [kept for each in walked if not isinstance(each, FolderLink) and (kept := relevant(each))]
        part = files_part(tree, task.span, found, all_images=False)
        part.further += [to_cursor(WalkTask(span)) for span in rest]
        if links := [each for each in walked if isinstance(each, FolderLink)]:
            part.further.append(to_cursor(WaitingLinks(links)))
        return part

    def next_cursors(self, further: list[Cursor], visited: list[Cursor]) -> list[Cursor]:
        # Links wait for the end of the walk that finds them, so that which of two links to one folder is
        # followed does not depend on how that walk was cut into parts.
        tasks = list(map(from_cursor, further))
        links = [link for task in tasks if isinstance(task, WaitingLinks) for link in task.links]
        if not links:
            return further
        others = [
            cursor for cursor, task in zip(further, tasks, strict=True) if not isinstance(task, WaitingLinks)
        ]
        if any(isinstance(task, WalkTask) for task in tasks):
            return [*others, to_cursor(WaitingLinks(links))]
        walks = [task for task in map(from_cursor, visited) if isinstance(task, WalkTask)]
        chosen, skip = follow(self.root, links, [link for walk in walks for link in walk.followed])
        if not chosen:
            return others
        depth = 1 + max((walk.span.link_depth for walk in walks), default=0)
        span = Span(names=pack([link.path for link in chosen]), link_depth=depth, skip=skip)
        return [*others, to_cursor(WalkTask(span, chosen))]

    def file_stamps(self) -> Iterator[tuple[str, int]]:
        tree = open_tree(self.root)
        with self._listing_errors():
            folder = self.kind == "folder"
            for found in map(relevant, tree.walk(may_hold_images)) if folder else self._named(tree):
                if found:
                    yield found.path, stamp_for(found)

    def scan(self, labelled: bool = True) -> Listing:
        parts: list[Listing] = []
        cursors, visited = self.first_cursors(), list[Cursor]()
        while cursors:
            wave = [self.list_part(cursor, ListingOptions(labelled)) for cursor in cursors]
            parts, visited = parts + wave, visited + cursors
            cursors = self.next_cursors([cursor for part in wave for cursor in part.further], visited)
        listing = joined(parts)
        listing.remarks = left_out_remarks(listing.left_out, len(listing.keys), self.location)
        return listing

    def pack_places(self, places: Iterable[str | Member]) -> list[bytes]:
        return [
            os.fsencode(place) if isinstance(place, str) else _MEMBER_MARK + _compact_json(place).encode()
            for place in places
        ]

    def unpack_places(self, packed: Sequence[bytes]) -> list[str | Member]:
        return list(map(_place, packed))

    def file_of(self, packed: bytes) -> str:
        place = _place(packed)
        return place.archive if isinstance(place, Member) else place

    def has_file(self, path: str) -> bool:
        return has_file(self.root, path)

    @contextmanager
    def reader(self) -> Iterator[ItemReader]:
        with self.reading() as open_item:
            yield PictureReader(lambda packed: open_item(_place(packed)))

    def places_of(self, keys: Iterable[str]) -> dict[str, Any]:
        """The places of those keys that the source still has, in the order in which they are best read."""
        tree = open_tree(self.root)
        places: dict[str, Any] = {}
        archived: dict[str, dict[str, str]] = {}
        for key in sorted(set(keys)):
            parts = name_of(key).split("/")
            for depth in range(1, len(parts) + 1):
                path = "/".join(parts[:depth])
                if path in archived or (depth < len(parts) and is_archive(path) and self.has_file(path)):
                    archived.setdefault(path, {})["/".join(parts[depth:])] = key
                    break
            else:
                if self.has_file(path):
                    places[key] = path
        for path, wanted in archived.items():
            members = _members(tree, self.root, path)
            places |= {wanted[name]: member for name, member in members.items() if name in wanted}
        return places

    @contextmanager
    def reading(self) -> Iterator[Opener]:
        """A function that opens the item at a place, or raises `OSError` or `BadImageError`."""
        tree = open_tree(self.root)
        with MemberReader(tree) as members:
            yield lambda place: members.open(place) if isinstance(place, Member) else tree.open(place)

    def _named(self, tree: Tree) -> Iterable[File | Fault]:
        """The files of a source that is not a folder: one archive, or those that a list names."""
        if self.kind == "archive":
            return [tree.file(self.location.rpartition("/")[2])]
        return listed_files(tree, self.root, self.location)

    @contextmanager
    def _listing_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot list {self.location}: {error.strerror}") from None


def _members(tree: Tree, root: str, path: str) -> dict[str, Member]:
    """An archive's members. The last few listings are kept, as a server looks up one key after another."""
    with suppress(OSError):
        if (stamp := tree.file(path).stamp) != UNKNOWN_STAMP:
            with _listing_lock(root, path):
                return _listed(root, path, stamp)
    return list_archive(tree, path).members


@lru_cache(_KEPT_ARCHIVES)
def _listing_lock(root: str, path: str) -> threading.Lock:
    """Threads that want one archive's listing wait for the first, which may have to read the whole file."""
    return threading.Lock()


@lru_cache(_KEPT_ARCHIVES)
def _listed(root: str, path: str, stamp: int) -> dict[str, Member]:
    contents = list_archive(open_tree(root), path)
    if any(fault.passing for fault in contents.faults):
        raise OSError("a listing that was cut short is not kept")
    return contents.members


def _with_size(tree: Tree, found: File | Fault) -> Entry | Fault:
    """Only an archive's size is needed, to share out the tasks. If it is gone, its own task reports that."""
    if isinstance(found, Fault):
        return found
    size = 0
    if is_archive(found.path):
        with suppress(OSError):
            size = tree.size(found.path)
    return Entry(*found, size)


def _place(packed: bytes) -> str | Member:
    if not packed.startswith(_MEMBER_MARK):
        return os.fsdecode(packed)
    fields: list[Any] = [
        tuple(each) if isinstance(each, list) else each for each in json.loads(packed[1:].decode())
    ]
    return Member(*fields)
