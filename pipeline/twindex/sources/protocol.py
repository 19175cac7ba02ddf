"""What the stages of a build need from a source, of whichever kind."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from twindex.sources.listing import Cursor, Listing, ListingOptions
from twindex.sources.readers import ItemReader


class Source(Protocol):
    """A collection of items. It is small, so that it can be sent to workers.

    A source is listed in waves of tasks, each of which gives a bounded part:

        cursors, visited = source.first_cursors(), []
        while cursors:
            parts = [source.list_part(cursor, options) for cursor in cursors]  # on workers
            visited += cursors
            cursors = source.next_cursors([cursor for part in parts for cursor in part.further], visited)

    Sorted by their `order`, the parts hold the items in an order that depends on nothing but the source.
    """

    @property
    def location(self) -> str:
        """The absolute path or URL by which the source can be opened again."""

    @property
    def root(self) -> str:
        """Where the paths in its keys start."""

    @property
    def row_type(self) -> tuple[int, str] | None:
        """The width and NumPy type of supplied features; None for pictures, which need a descriptor."""

    @property
    def has_columns(self) -> bool:
        """Whether `--key-column` and `--label-column` mean anything to it."""

    def first_cursors(self) -> list[Cursor]:
        """The tasks of the first wave."""

    def list_part(self, cursor: Cursor, context: ListingOptions) -> Listing:
        """One task's items. Its `further` says what remains to be listed below or after them."""

    def next_cursors(self, further: list[Cursor], visited: list[Cursor]) -> list[Cursor]:
        """The tasks of the next wave, or none if the listing is complete.

        `further` is all that the last wave returned, and `visited` all that was listed, that wave included.
        """

    def file_stamps(self) -> Iterator[tuple[str, int]]:
        """The path and stamp of every file that the listing depends on, found without opening any.

        While the source is unchanged, their `stamp_digest`s have the same sum as the parts' `stamp_sum`s.
        What could not be examined, or has a stamp that cannot be trusted, comes with UNKNOWN_STAMP.
        """

    def scan(self, labelled: bool = True) -> Listing:
        """The whole listing, made in this process. A feature file's own labels are read if `labelled`."""

    def pack_places(self, places: Any) -> list[bytes]:
        """A listing's places, as one short opaque value for each item."""

    def file_of(self, packed: bytes) -> str:
        """The path of the file that holds the item at a packed place."""

    def has_file(self, path: str) -> bool:
        """Whether this process can see the file at a path that `file_of` or `file_stamps` gave."""

    def reader(self) -> AbstractContextManager[ItemReader]:
        """Reads items by their packed places."""
