"""Reading the files that items came from, as long as they still hold what was indexed."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from twindex.errors import TwindexError
from twindex.progress import Progress
from twindex.sources import ImageSource
from twindex.sources.archives import Member, is_archive
from twindex.sources.combined import SourceSet
from twindex.sources.hashes import hashed
from twindex.wording import counted

GONE = "no longer in the source"
CHANGED = "changed since indexing"

_SPOOLED_BYTES = 64 << 20


class Item(NamedTuple):
    source: ImageSource | None  # None if no source has it any longer
    key: str
    place: Any
    digest: bytes  # the content hash to expect; empty for a file that was never indexed

    @property
    def streamed(self) -> bool:
        """Whether it is in a compressed tar or a Parquet row group, which can be read only from the start."""
        return isinstance(self.place, Member) and self.place.streamed

    @property
    def reading_order(self) -> tuple[Any, ...]:
        """A sort key under which no stream is read twice. An index's order need not be its source's."""
        return (self.source.location, *self.place[:2]) if self.source and self.streamed else ()


class Content(NamedTuple):
    data: bytes
    digest: bytes
    modified: int  # nanoseconds since 1970; 0 for a member of an archive or an object in S3


def archive_of(key: str) -> str:
    """The start of a key that names the archive which holds its item, or "" if there is none."""
    return next((key[: end.start()] for end in re.finditer("/", key) if is_archive(key[: end.start()])), "")


def locate(source: SourceSet, keys: Sequence[str], digests: Sequence[bytes]) -> list[Item]:
    """The items with those keys. This lists each archive that any of them is in."""
    places = source.places_of(keys)
    items = []
    for key, digest in zip(keys, digests, strict=True):
        own, place = places.get(key, (None, None))
        items.append(Item(own, key, place, digest))
    return items


@contextmanager
def reading() -> Iterator[Callable[[Item], Content | str]]:
    """A function that gives an item's content, or the reason why that cannot be used."""
    with ExitStack() as stack:
        openers: dict[ImageSource, Any] = {}

        def read(item: Item) -> Content | str:
            if item.source is None:
                return GONE
            if item.source not in openers:
                openers[item.source] = stack.enter_context(item.source.reading())
            modified = 0
            try:
                with openers[item.source](item.place) as file:
                    with suppress(OSError):
                        modified = os.fstat(file.fileno()).st_mtime_ns
                    digest, content = hashed(file)
                    if item.digest and digest != item.digest:
                        return CHANGED
                    return Content(content.read(), digest, modified)
            except FileNotFoundError:
                return GONE
            except (TwindexError, OSError) as error:
                return f"unreadable ({getattr(error, 'strerror', None) or error})"

        yield read


@contextmanager
def reading_in_any_order(items: Sequence[Item]) -> Iterator[Callable[[Item], Content | str]]:
    """Like `reading`, for those items. Streamed ones are first copied out, in one pass over each stream."""
    with reading() as read, tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as spool:
        spans: dict[Item, tuple[int, int] | str] = {}
        for item in sorted({item for item in items if item.streamed}, key=lambda item: item.reading_order):
            content = read(item)
            spans[item] = content if isinstance(content, str) else (spool.tell(), spool.write(content.data))

        def fetch(item: Item) -> Content | str:
            if (span := spans.get(item)) is None:
                return read(item)
            if isinstance(span, str):
                return span
            spool.seek(span[0])
            return Content(spool.read(span[1]), item.digest, 0)

        yield fetch


def warn_of_unconfirmed(progress: Progress, location: str, problems: Mapping[str, str]) -> None:
    """Say, for each reason, how many keys were left out and which was the first."""
    by_reason: dict[str, list[str]] = {}
    for key, reason in problems.items():
        by_reason.setdefault(reason, []).append(key)
    for reason, keys in by_reason.items():
        advice = " Run `twindex index` again to bring the index up to date." * (reason in (GONE, CHANGED))
        progress.warn(
            f"Warning: could not confirm copies of {counted(len(keys), 'item')} of {location}, "
            f"such as {min(keys)}: {reason}.{advice}"
        )
