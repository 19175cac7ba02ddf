"""Image files as a source."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import numpy as np
from xxhash import xxh3_128

from twindex.errors import InputError
from twindex.sources.archives import Contents, Member, MemberReader, is_archive, list_archive
from twindex.sources.features import is_feature_file
from twindex.sources.keys import key_of, name_of
from twindex.sources.kinds import HEAD_BYTES, is_image_head, is_image_name
from twindex.sources.listing import Listing, Problem
from twindex.sources.pathlists import listed_files
from twindex.sources.trees import Fault, File, Tree, fault_of, open_tree

_WHOLE_BYTES = 64 << 20
_PIECE_BYTES = 1 << 20

Opener = Callable[[Any], BinaryIO]


@dataclass(frozen=True)
class ImageSource:
    """An item's place is its path from `root`, or a `Member` of an archive."""

    location: str
    kind: Literal["folder", "archive", "list"] = "folder"

    @property
    def root(self) -> str:
        return self.location if self.kind == "folder" else self.location.rpartition("/")[0] or "/"

    def scan(self, list_archives: Callable[[list[File]], Iterable[Contents]] | None = None) -> Listing:
        """`list_archives` may do that part of the work elsewhere."""
        tree = open_tree(self.root)
        try:
            found, parts = self._candidates(tree)
        except OSError as error:
            raise InputError(f"cannot list {self.location}: {error.strerror}") from None
        faults = [each for each in found if isinstance(each, Fault)]
        files = sorted(each for each in found if isinstance(each, File))
        archives = [file for file in files if is_archive(file.path)]
        files = [file for file in files if not is_archive(file.path)]
        keys, places = [key_of(file.path) for file in files], list[Any](file.path for file in files)
        counts = [1] * len(files)
        listed = (
            list_archives(archives)
            if list_archives and archives
            else (list_archive(tree, file.path) for file in archives)
        )
        for archive, contents in zip(archives, listed, strict=True):
            keys += [key_of(f"{archive.path}/{name}") for name in contents.members]
            places += contents.members.values()
            counts.append(len(contents.members))
            faults += contents.faults
        remark = (
            f"{self.location} holds images or archives, so its {parts:,} feature files are left out. "
            "To index those, give them a folder of their own."
        )
        return Listing(
            keys=keys,
            places=places,
            stamps=np.array([file.stamp for file in files + archives], np.uint64).repeat(counts),
            links=np.array([file.link for file in files + archives], bool).repeat(counts),
            refused=[Problem(key_of(fault.path), fault.reason) for fault in faults if not fault.passing],
            unreadable=[Problem(key_of(fault.path), fault.reason) for fault in faults if fault.passing],
            remarks=[remark] if parts > len(keys) else [],  # fewer are taken for side files
        )

    def exists(self, place: Any) -> bool:
        try:
            open_tree(self.root).file(place.archive if isinstance(place, Member) else place)
        except OSError:
            return False
        return True

    def places_of(self, keys: Iterable[str]) -> dict[str, Any]:
        """The places of those keys that the source still has, in the order in which they are best read."""
        tree = open_tree(self.root)
        places: dict[str, Any] = {}
        archived: dict[str, dict[str, str]] = {}
        for key in sorted(set(keys)):
            parts = name_of(key).split("/")
            for depth in range(1, len(parts) + 1):
                path = "/".join(parts[:depth])
                if path in archived or (depth < len(parts) and is_archive(path) and self.exists(path)):
                    archived.setdefault(path, {})["/".join(parts[depth:])] = key
                    break
            else:
                if self.exists(path):
                    places[key] = path
        for path, wanted in archived.items():
            members = list_archive(tree, path).members
            places |= {wanted[name]: member for name, member in members.items() if name in wanted}
        return places

    @contextmanager
    def reading(self) -> Iterator[Opener]:
        """A function that opens the item at a place, or raises `OSError` or `BadImageError`."""
        tree = open_tree(self.root)
        with MemberReader(tree) as members:
            yield lambda place: members.open(place) if isinstance(place, Member) else tree.open(place)

    def _candidates(self, tree: Tree) -> tuple[list[File | Fault], int]:
        """The images and archives, and the number of feature files beside them."""
        if self.kind == "archive":
            return [tree.file(self.location.rpartition("/")[2])], 0
        if self.kind == "list":
            return list(listed_files(tree, self.root, self.location)), 0
        images, parts = [], 0
        for found in tree.walk():
            if image := if_image(tree, found):
                images.append(image)
            else:
                parts += is_feature_file(found.path)
        return images, parts


def hashed(file: BinaryIO) -> tuple[bytes, BinaryIO]:
    """A file's 16-byte content hash, and its content again from the start.

    All but huge files are read once and held, so that the hash is of the very bytes that are decoded.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if size <= _WHOLE_BYTES:
        data = file.read(size)
        return xxh3_128(data).digest(), io.BytesIO(data)
    digest = xxh3_128()
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    file.seek(0)
    return digest.digest(), file


def if_image(tree: Tree, found: File | Fault) -> File | Fault | None:
    """What a walk found, unless it is neither an image nor an archive."""
    named = is_archive(found.path) or is_image_name(found.path)
    if isinstance(found, Fault):
        return found if named or (named is None and found.passing) else None
    if named is None:
        try:
            with suppress(FileNotFoundError), tree.open(found.path) as file:
                named = is_image_head(file.read(HEAD_BYTES))
        except OSError as error:
            return fault_of(found.path, error)
    return found if named else None
