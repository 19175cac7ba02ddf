"""The way from an index back to the pictures that it was made from."""

from twindex.search.snapshot import Snapshot
from twindex.sources.combined import SourceSet, reopen_pictures
from twindex.sources.options import SourceOptions


def indexed_source(snapshot: Snapshot) -> SourceSet:
    """A version's sources of pictures, opened again as it read them. Raises if none of them can be.

    The result's `places_of(keys)` finds the pictures that are still there, and `reading()` opens them. Those
    of a source that has gone are not found.
    """
    return reopen_pictures(snapshot.manifest.sources, SourceOptions.of(snapshot.settings))
