"""Small pictures of items, made from the original files as long as those are what was indexed."""

import io
import os
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

from PIL import Image

from twindex.errors import BadImageError, TwindexError
from twindex.images import decode
from twindex.search.originals import indexed_source
from twindex.search.snapshot import Snapshot
from twindex.sources.combined import reopen_pictures
from twindex.sources.hashes import hashed
from twindex.sources.options import SourceOptions

GONE = "File not found"
CHANGED = "Changed since indexing"
UNREADABLE = "Cannot be read"

Thumbnail = bytes | str
"""A WebP file, or the reason why there is none."""

_MOST_THREADS = 4  # each may hold one whole decoded picture
_SIDES = ((1_000, 320), (4_000, 192), (12_000, 128), (30_000, 96))
_LEAST_SIDE = 64


class _Content(NamedTuple):
    stream: BinaryIO
    held: bool  # in memory; otherwise it is open only until the next file is asked for


def side_for(pictures: int) -> int:
    """The longer side in pixels. It shrinks as the pictures grow in number, to keep the page small."""
    return next((side for most, side in _SIDES if pictures <= most), _LEAST_SIDE)


def shrunk(image: Image.Image, side: int) -> bytes:
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((side, side), Image.Resampling.BICUBIC)
    small.save(file, "WEBP", quality=70, method=1)
    return file.getvalue()


def thumbnails(
    snapshot: Snapshot,
    hashes: Mapping[str, bytes],
    side: int,
    advance: Callable[[int], None],
    other: str | None = None,
) -> dict[str, Thumbnail]:
    """One for each key of `hashes`, which holds the content hashes that the index recorded.

    Every file is read, so that a copy which has gone is never shown as if it were there. Files with the same
    content are decoded once. With `other`, the keys are those of that source, and not of the index.
    """
    made: dict[bytes, Future[Thumbnail]] = {}
    reasons: dict[str, str] = dict.fromkeys(hashes, GONE)
    waiting: deque[Future[Thumbnail]] = deque()
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        for key, content in originals(snapshot, other, hashes):
            advance(1)
            if isinstance(content, str):
                reasons[key] = content
                continue
            del reasons[key]
            if hashes[key] not in made:
                made[hashes[key]] = pool.submit(_thumbnail, content.stream, side)
                waiting.append(made[hashes[key]])
            while len(waiting) > (2 * threads if content.held else 0):
                waiting.popleft().result()
    return {key: reasons.get(key) or made[digest].result() for key, digest in hashes.items()}


def originals(
    snapshot: Snapshot, other: str | None, hashes: Mapping[str, bytes]
) -> Generator[tuple[str, _Content | str], None, None]:
    """Each key that the source still has, with its content or the reason why that cannot be used."""
    try:
        options = SourceOptions.for_queries(snapshot.settings)
        source = reopen_pictures([other], options) if other else indexed_source(snapshot)
        places = source.places_of(list(hashes))
    except (TwindexError, OSError):
        return
    with source.reading() as open_item:
        for key, place in places.items():
            try:
                with open_item(place) as file:
                    digest, content = hashed(file)
                    yield key, _Content(content, content is not file) if digest == hashes[key] else CHANGED
            except FileNotFoundError:
                yield key, GONE
            except (TwindexError, OSError):
                yield key, UNREADABLE


def _thumbnail(content: BinaryIO, side: int) -> Thumbnail:
    try:
        return shrunk(decode(content, side).image, side)
    except (BadImageError, OSError, MemoryError):
        return UNREADABLE
