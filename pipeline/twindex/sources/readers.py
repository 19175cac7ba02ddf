"""Reading a source's items by their places, in the same way for pictures and for rows of features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, BinaryIO, Protocol

import numpy as np

from twindex.errors import BadImageError
from twindex.images import Picture
from twindex.numerics import Array
from twindex.sources.hashes import hashed, row_hashes

Decoder = Callable[[BinaryIO], Picture]
Describe = Callable[[Sequence[Picture]], dict[str, Array]]

_HASHED_VALUES = 1 << 22
_PICTURES_AT_ONCE = 64


@dataclass
class ItemBatch:
    """What was read of some items. Reasons are by an item's index in the batch, and its rows are zeros."""

    columns: dict[str, Array]  # each has a row for every item; `hashes` is (n, 16) uint8
    skipped: dict[int, str] = field(default_factory=dict)  # the content is of no use
    unreadable: dict[int, str] = field(default_factory=dict)  # it may well be readable next time


class ItemReader(Protocol):
    """Takes places as `Source.pack_places` gives them. It is fastest when they are in the source's order."""

    def hashes(self, places: Sequence[bytes]) -> ItemBatch:
        """Only the hashes of the items' contents."""

    def features(self, places: Sequence[bytes], decode: Decoder, describe: Describe) -> ItemBatch:
        """Their hashes and `features`. Pictures get these, and any other columns, from `describe`."""

    def pictures(self, places: Sequence[bytes], decode: Decoder) -> Iterator[Picture]:
        """Those of the items that are good pictures."""


def hash_rows_in_steps(
    features: Callable[[Sequence[bytes]], ItemBatch], places: Sequence[bytes], width: int
) -> ItemBatch:
    """Only the hashes that `features` gives, for rows of that `width`.

    A task may be given a large part of a Parquet row group, whose features must not all be held at once.
    """
    whole, step = _empty_batch(len(places)), max(1, _HASHED_VALUES // width)
    for start in range(0, len(places), step):
        some = features(places[start : start + step])
        whole.columns["hashes"][start : start + step] = some.columns["hashes"]
        whole.skipped |= {start + at: reason for at, reason in some.skipped.items()}
        whole.unreadable |= {start + at: reason for at, reason in some.unreadable.items()}
    return whole


@dataclass(frozen=True)
class RowReader:
    read: Callable[[Sequence[bytes]], tuple[Array, dict[int, str]]]

    def hashes(self, places: Sequence[bytes]) -> ItemBatch:
        return self.features(places)

    def features(self, places: Sequence[bytes], *_: Any, **__: Any) -> ItemBatch:
        features, unreadable = self.read(places)
        hashes = row_hashes(features).copy()
        hashes[list(unreadable)] = 0
        return ItemBatch({"hashes": hashes, "features": features}, unreadable=unreadable)

    def pictures(self, places: Sequence[bytes], decode: Decoder) -> Iterator[Picture]:
        return iter(())


@dataclass(frozen=True)
class PictureReader:
    open: Callable[[bytes], BinaryIO]

    def hashes(self, places: Sequence[bytes]) -> ItemBatch:
        batch = _empty_batch(len(places))
        for _ in self._read(places, lambda file: None, batch):
            pass
        return batch

    def features(self, places: Sequence[bytes], decode: Decoder, describe: Describe) -> ItemBatch:
        batch = _empty_batch(len(places))
        decoded = self._read(places, decode, batch)
        while pictures := dict(islice(decoded, _PICTURES_AT_ONCE)):
            for name, values in describe(list(pictures.values())).items():
                if name not in batch.columns:
                    batch.columns[name] = np.zeros((len(places), *values.shape[1:]), values.dtype)
                batch.columns[name][list(pictures)] = values
        return batch

    def pictures(self, places: Sequence[bytes], decode: Decoder) -> Iterator[Picture]:
        return (picture for _, picture in self._read(places, decode, _empty_batch(len(places))))

    def _read(
        self, places: Sequence[bytes], decode: Callable[[BinaryIO], Any], batch: ItemBatch
    ) -> Iterator[tuple[int, Any]]:
        """Each good file's index and picture. Hashes, and the reasons for bad files, go into `batch`."""
        for index, place in enumerate(places):
            try:
                with self.open(place) as file:
                    digest, content = hashed(file)
                    picture = decode(content)
            except BadImageError as error:
                batch.skipped[index] = str(error)
            except OSError as error:
                batch.unreadable[index] = f"cannot be read: {error.strerror}"
            except MemoryError:
                batch.unreadable[index] = "cannot be decoded in the worker's memory"
            else:
                batch.columns["hashes"][index] = np.frombuffer(digest, np.uint8)
                yield index, picture


def _empty_batch(items: int) -> ItemBatch:
    return ItemBatch({"hashes": np.zeros((items, 16), np.uint8)})
