"""Small pictures of items, made from the original files as long as those are what was indexed."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from PIL import Image

from twindex.errors import BadImageError, TwindexError
from twindex.images import Decode, decode
from twindex.search.originals import indexed_source
from twindex.search.snapshot import Snapshot
from twindex.sources.combined import SourceSet, reopen_pictures
from twindex.sources.hashes import hashed
from twindex.sources.members import Member
from twindex.sources.options import SourceOptions

if TYPE_CHECKING:
    from twindex.sources.parquet.pictures import ParquetPictures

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
    """`Originals.thumbnails`, for all the keys of `hashes`."""
    return Originals(snapshot, hashes, other).thumbnails(hashes, side, advance)


class Originals:
    """Where the files of some keys are now. With `other`, they are that source's, and not the index's."""

    def __init__(self, snapshot: Snapshot, keys: Iterable[str], other: str | None = None) -> None:
        try:
            options = SourceOptions.for_queries(snapshot.settings)
            self._source = reopen_pictures([other], options) if other else indexed_source(snapshot)
            self._places = self._source.places_of(keys)
        except (TwindexError, OSError):
            self._source, self._places = SourceSet(()), {}

    def stream_of(self, key: str) -> tuple[str, str] | None:
        """Names the compressed tar or the large Parquet row group that holds the file, if one does.

        Such a stream can be read only from its start, so one of its files costs about as much as all.
        """
        source, place = self._places.get(key, (None, None))
        if not (source and isinstance(place, Member) and place.streamed):
            return None
        is_parquet = source.kind == "parquet"
        stream = cast("ParquetPictures", source).large_row_group(place) if is_parquet else place.archive
        return (source.location, stream) if stream else None

    def thumbnails(
        self,
        hashes: Mapping[str, bytes],
        side: int,
        advance: Callable[[int], None] = lambda _: None,
        decoder: Decode = decode,
    ) -> dict[str, Thumbnail]:
        """One for each key of `hashes`, which holds the content hashes that the index recorded.

        Every file is read, so that a copy which has gone is never shown as if it were there. Files with the
        same content are decoded once.
        """
        made: dict[bytes, Future[Thumbnail]] = {}
        reasons: dict[str, str] = dict.fromkeys(hashes, GONE)
        waiting: deque[Future[Thumbnail]] = deque()
        threads = min(_MOST_THREADS, os.cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool:
            for key, content in self._contents(hashes):
                advance(1)
                if isinstance(content, str):
                    reasons[key] = content
                    continue
                del reasons[key]
                if hashes[key] not in made:
                    made[hashes[key]] = pool.submit(_thumbnail, content.stream, side, decoder)
                    waiting.append(made[hashes[key]])
                while len(waiting) > (2 * threads if content.held else 0):
                    waiting.popleft().result()
        return {key: reasons.get(key) or made[digest].result() for key, digest in hashes.items()}

    def _contents(self, hashes: Mapping[str, bytes]) -> Iterator[tuple[str, _Content | str]]:
        """Each key that the source still has, with its content or the reason why that cannot be used."""
        with self._source.reading() as open_item:
            for key in filter(hashes.__contains__, self._places):  # in the order that is best to read
                try:
                    with open_item(self._places[key]) as file:
                        digest, content = hashed(file)
                        same = digest == hashes[key]
                        yield key, _Content(content, content is not file) if same else CHANGED
                except FileNotFoundError:
                    yield key, GONE
                except (TwindexError, OSError):
                    yield key, UNREADABLE


def _thumbnail(content: BinaryIO, side: int, decoder: Decode) -> Thumbnail:
    try:
        return shrunk(decoder(content, side).image, side)
    except (BadImageError, OSError, MemoryError):
        return UNREADABLE
