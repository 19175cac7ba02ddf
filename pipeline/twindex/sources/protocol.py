"""What the stages of a build need from a source, of whichever kind."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from twindex.numerics import Array
from twindex.sources.listing import Cursor, Listing, ListingOptions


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

    def unpack_places(self, packed: Sequence[bytes]) -> Sequence[Any] | Array:
        """The reverse of `pack_places`, in the form that reading takes."""

    def exists(self, place: Any) -> bool:
        """Whether this process can see the file that holds the item at a place."""
