"""Image files as a source."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_128

from twindex.errors import InputError
from twindex.sources.keys import key_of
from twindex.sources.kinds import HEAD_BYTES, is_image_head, is_image_name
from twindex.sources.listing import Listing, Problem
from twindex.sources.trees import Fault, File, Tree, open_tree

_WHOLE_BYTES = 64 << 20
_PIECE_BYTES = 1 << 20

Opener = Callable[[Any], BinaryIO]


@dataclass(frozen=True)
class ImageSource:
    """A folder. An item's place is its path in the folder."""

    location: str

    def scan(self) -> Listing:
        tree = open_tree(self.location)
        files: list[File] = []
        faults: list[Fault] = []
        try:
            for found in tree.walk():
                kept = _if_image(tree, found)
                if isinstance(kept, File):
                    files.append(kept)
                elif kept:
                    faults.append(kept)
        except OSError as error:
            raise InputError(f"cannot list {self.location}: {error.strerror}") from None
        files.sort()
        return Listing(
            keys=[key_of(file.path) for file in files],
            places=[file.path for file in files],
            stamps=np.array([file.stamp for file in files], np.uint64),
            links=np.array([file.link for file in files], bool),
            refused=[Problem(key_of(fault.path), fault.reason) for fault in faults if not fault.passing],
            unreadable=[Problem(key_of(fault.path), fault.reason) for fault in faults if fault.passing],
        )

    def exists(self, place: Any) -> bool:
        try:
            open_tree(self.location).stamp(place)
        except OSError:
            return False
        return True

    @contextmanager
    def reading(self) -> Iterator[Opener]:
        """A function that opens the item at a place, or raises `OSError`."""
        yield open_tree(self.location).open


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


def _if_image(tree: Tree, found: File | Fault) -> File | Fault | None:
    named = is_image_name(found.path)
    if isinstance(found, Fault):
        return found if named or (named is None and found.passing) else None
    if named is None:
        try:
            with tree.open(found.path) as file:
                named = is_image_head(file.read(HEAD_BYTES))
        except FileNotFoundError:
            return None
        except OSError as error:
            return Fault(found.path, f"cannot be read: {error.strerror}", passing=True)
    return found if named else None
