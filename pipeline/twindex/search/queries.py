"""What users give as queries, turned into features."""

import io
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
from PIL.Image import Image

from twindex import descriptors
from twindex.descriptors.neural import PREFIX, Neural, is_neural
from twindex.errors import BadImageError, InputError
from twindex.images import Decode, Picture, decode, picture_of
from twindex.locations import Location, absolute
from twindex.numerics import Array
from twindex.numerics.blas import one_blas_thread
from twindex.numerics.rows import row_problems
from twindex.search.snapshot import Snapshot
from twindex.sources import FeatureSource, ImageSource, SourceOptions, find_source
from twindex.sources.keys import key_of
from twindex.sources.listing import Problem
from twindex.sources.trees import open_tree
from twindex.store.reading import read_group
from twindex.tensors import as_array
from twindex.wording import quoted

ImageInMemory = Image | bytes | bytearray | memoryview | BinaryIO
Queries = Array | Location | ImageInMemory | Iterable[Location | ImageInMemory] | Sequence[Sequence[float]]

_BATCH = 64
_THUMBNAIL_SIDE = 192
_MOST_CHARACTERS = 10_000  # of a phrase; far more than any model reads
_MIXED = "the queries mix images or paths with other things; search for vectors in a call of their own"


@dataclass
class QueryBatch:
    names: list[str] | None  # None for an array, whose queries are known by position
    features: Array
    thumbnails: list[Image | None]
    skipped: list[Problem] = field(default_factory=list)  # bad items of a folder or a feature file


class QueryReader:
    """Turns the queries of one version into features, with its own descriptor."""

    def __init__(self, snapshot: Snapshot, decoder: Decode = decode) -> None:
        self._snapshot, self._decoder = snapshot, decoder
        stored = snapshot.manifest.segments[0].array("features")
        self._width, self._stored_type = stored.shape[1], stored.dtype

    def read(self, queries: Queries, thumbnails: bool = False) -> QueryBatch:
        """An array or a named image must be good. Bad items of a folder or a feature file are left out."""
        given: Any = [queries] if _is_file_or_image(queries) else queries
        if hasattr(given, "__array__"):
            given = np.atleast_1d(
                as_array(given, "the queries")
            )  # or a data frame would give its columns' names
        if isinstance(given, Iterable) and (not isinstance(given, np.ndarray) or given.dtype.kind in "OUT"):
            rest = iter(given)  # not a list yet, as each query of a generator may hold an open file
            first = list(islice(rest, 1))
            if all(map(_is_file_or_image, first)):
                with one_blas_thread():  # as on a worker, so that an indexed image is at distance 0
                    each = enumerate(chain(first, rest))
                    return self._joined([self._from_one(query, at, thumbnails) for at, query in each])
            given = [*first, *rest]
            if any(map(_is_file_or_image, given)):
                raise InputError(_MIXED)
        features = self._from_array(given)
        return QueryBatch(None, features, [None] * len(features))

    def read_phrases(self, phrases: str | Iterable[str]) -> QueryBatch:
        """Each phrase is its own name. All must be good."""
        several = isinstance(phrases, Iterable) and not isinstance(phrases, str | bytes)
        names = [_checked_phrase(phrase) for phrase in (phrases if several else [phrases])]
        model = self._required_text_model()
        features = model.describe_text(names) if names else np.empty((0, self._width), np.float32)
        return QueryBatch(names, features, [None] * len(names))

    def keep_descriptor_of(self, other: "QueryReader") -> None:
        """Use the descriptor of another version's reader, if it is the same stored one."""
        if (stored := self._snapshot.manifest.descriptor) and stored == other._snapshot.manifest.descriptor:
            self._descriptor = other._descriptor

    @property
    def text_model(self) -> Neural | None:
        """The descriptor, if it can read phrases."""
        is_network = self._snapshot.manifest.descriptor and is_neural(self._snapshot.settings.descriptor)
        descriptor = self._descriptor if is_network else None
        return descriptor if isinstance(descriptor, Neural) and descriptor.reads_text else None

    def _required_text_model(self) -> Neural:
        if model := self.text_model:
            return model
        name, has_pictures = self._snapshot.settings.descriptor, self._snapshot.manifest.descriptor
        advice = (
            "index the pictures with `twindex index SOURCE INDEX --descriptor siglip`, "
            'which needs `pip install ".[neural]"`'
        )
        if has_pictures and name.startswith(PREFIX):
            advice += (
                "; or, if its model has a text tower and a tokenizer, run `twindex index` with --upgrade"
            )
        built = f"with the descriptor {name}" if has_pictures else "from features"
        raise InputError(f"this index was built {built}, and has no text model. To search by text, {advice}")

    def _from_array(self, queries: object) -> Array:
        if not isinstance(queries, list | np.ndarray):
            raise InputError(
                f"queries must be paths, images or an array of numbers, not {type(queries).__name__}"
            )
        features = np.atleast_2d(as_array(queries, "the queries"))
        if features.dtype.kind not in "biuf" or features.ndim != 2:
            advice = "; if those are pixels, pass PIL.Image.fromarray of them" if features.ndim > 2 else ""
            raise InputError(
                f"queries must be paths, images or an (n, {self._width}) array of numbers, "
                f"not {features.dtype} of shape {features.shape}{advice}"
            )
        self._check_width(features.shape[1], "the queries")
        for row, reason in row_problems(features, self._snapshot.cosine).items():
            raise InputError(f"query {row} {reason}")
        return features

    def _from_one(self, query: Any, position: int, thumbnails: bool) -> QueryBatch:
        """A path or an image in memory, at that position among the queries."""
        if isinstance(query, str | os.PathLike):
            return self._from_path(os.fspath(query), thumbnails)
        if not _is_file_or_image(query):
            raise InputError(_MIXED)
        path = getattr(query, "filename", None) or getattr(query, "name", None)
        name = key_of(path) if isinstance(path, str) else f"image {position}"
        return self._from_picture(name, lambda: _borrowed(query), thumbnails)

    def _from_path(self, path: str, thumbnails: bool) -> QueryBatch:
        source = find_source(path, one_row=True, options=SourceOptions.for_queries(self._snapshot.settings))
        if source is None:
            return self._from_picture(key_of(path), lambda: open_tree(absolute(path)).open(""), thumbnails)
        if isinstance(source, FeatureSource):
            batch = self._from_features(source)
        elif source.kind == "parquet":  # its keys are no paths
            batch = self._from_images(source, "", thumbnails)
        else:
            prefix = f"{path.rstrip('/')}/" if source.kind == "folder" else path[: path.rfind("/") + 1]
            batch = self._from_images(source, key_of(prefix), thumbnails)
        if not batch.names:
            reason = f" ({batch.skipped[0].key}: {batch.skipped[0].reason})" if batch.skipped else ""
            raise InputError(f"{path} holds no usable query{reason}; give images or a feature file")
        return batch

    def _from_picture(
        self, name: str, opener: Callable[[], AbstractContextManager[BinaryIO | Image]], thumbnails: bool
    ) -> QueryBatch:
        descriptor = self._descriptor
        try:
            with opener() as opened:
                whole = (
                    opened if isinstance(opened, Image) or opened.seekable() else io.BytesIO(opened.read())
                )
                features = self._describe([_picture(whole, descriptor.side, self._decoder)])
                return QueryBatch([name], features, [_thumbnail(whole) if thumbnails else None])
        except OSError as error:
            raise InputError(f"cannot read the query {name}: {error.strerror or error}") from None
        except BadImageError as error:
            raise InputError(f"cannot use the query {name}: {error}") from None

    def _from_features(self, source: FeatureSource) -> QueryBatch:
        self._check_width(source.row_type[0], f"the queries in {source.location}")
        listing = source.scan(labelled=False, allow_zeros=self._snapshot.settings.allow_zeros)
        features, unreadable = source.read(np.asarray(listing.places))
        bad = row_problems(features, self._snapshot.cosine) | unreadable
        return QueryBatch(
            [key for row, key in enumerate(listing.keys) if row not in bad],
            np.delete(features, list(bad), axis=0),
            [None] * (len(features) - len(bad)),
            [
                *listing.refused,
                *listing.unreadable,
                *(Problem(listing.keys[row], reason) for row, reason in bad.items()),
            ],
        )

    def _from_images(self, source: ImageSource, prefix: str, thumbnails: bool) -> QueryBatch:
        descriptor, listing = self._descriptor, source.scan()
        names: list[str] = []
        small: list[Image | None] = []
        skipped = [
            Problem(posixpath.join(prefix, key), why) for key, why in listing.refused + listing.unreadable
        ]

        def pictures() -> Iterator[Picture]:
            with source.reading() as open_item:
                for key, place in zip(listing.keys, listing.places, strict=True):
                    try:
                        with open_item(place) as file:
                            picture = decode(file, descriptor.side)
                            small.append(_thumbnail(file) if thumbnails else None)
                    except (BadImageError, OSError) as error:
                        skipped.append(Problem(posixpath.join(prefix, key), str(error)))
                    else:
                        names.append(posixpath.join(prefix, key))
                        yield picture

        stream = pictures()
        parts = [self._describe(some) for some in iter(lambda: list(islice(stream, _BATCH)), [])]
        return QueryBatch(
            names, np.concatenate(parts or [np.empty((0, self._width), np.float32)]), small, skipped
        )

    def _describe(self, pictures: list[Picture]) -> Array:
        """Features rounded as the stored ones are, so that an indexed picture is at distance 0."""
        return self._descriptor.describe(pictures).astype(self._stored_type).astype(np.float32)

    def _joined(self, batches: list[QueryBatch]) -> QueryBatch:
        return QueryBatch(
            [name for batch in batches for name in batch.names or ()],
            np.concatenate([batch.features for batch in batches] or [np.empty((0, self._width))]),
            [thumbnail for batch in batches for thumbnail in batch.thumbnails],
            [problem for batch in batches for problem in batch.skipped],
        )

    def _check_width(self, width: int, what: str) -> None:
        if width != self._width:
            raise InputError(
                f"{what} have {width:,} dimensions, but the index's features have {self._width:,}"
            )

    @cached_property
    def _descriptor(self) -> descriptors.Descriptor:
        snapshot = self._snapshot
        if snapshot.manifest.descriptor is None:
            raise InputError(
                "this index was built from features, so it cannot describe images; "
                f"query it with an .npy, .h5 or .parquet file, or an array, of {self._width:,} dimensions"
            )
        descriptor = descriptors.load(
            snapshot.settings.descriptor, read_group(snapshot.files, snapshot.manifest.descriptor)
        )
        return descriptor.for_queries() if isinstance(descriptor, Neural) else descriptor


def _checked_phrase(phrase: object) -> str:
    if not isinstance(phrase, str):
        raise InputError(f"a phrase must be a string, not {type(phrase).__name__}")
    if not phrase.strip():
        raise InputError("a phrase is empty; say what to look for, such as 'a red tulip'")
    if len(phrase) > _MOST_CHARACTERS:
        raise InputError(
            f"the phrase {quoted(phrase)} has {len(phrase):,} characters; shorten it to a sentence"
        )
    try:
        phrase.encode()
    except UnicodeEncodeError:
        raise InputError(f"the phrase {quoted(phrase)} holds bytes that are not UTF-8; retype it") from None
    return str(phrase)


def _is_file_or_image(query: object) -> bool:
    if isinstance(query, memoryview):
        return query.itemsize == 1 and query.ndim == 1  # any other is a view of numbers
    return isinstance(query, str | os.PathLike | Image | bytes | bytearray) or hasattr(query, "read")


@contextmanager
def _borrowed(query: Any) -> Iterator[BinaryIO | Image]:
    """An image as it is, or else a file. A caller's file is left open, and where it stood."""
    if isinstance(query, Image):
        yield query
    elif not hasattr(query, "read"):
        yield io.BytesIO(bytes(query))
    elif getattr(query, "closed", False) or not isinstance(query.read(0), bytes):
        raise BadImageError("it must be a file that is open for reading bytes, in mode 'rb'")
    elif hasattr(query, "seekable") and query.seekable():
        position = query.tell()
        try:
            yield query
        finally:
            query.seek(position)
    else:
        yield io.BytesIO(query.read())


def _picture(source: BinaryIO | Image, side: int, decoder: Decode = decode) -> Picture:
    return picture_of(source, side) if isinstance(source, Image) else decoder(source, side)


def _thumbnail(source: BinaryIO | Image) -> Image:
    image = _picture(source, _THUMBNAIL_SIDE).image
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return image
