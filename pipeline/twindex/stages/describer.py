"""Which features a run makes: the stored descriptor's, a newly fitted one's, or the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from twindex import descriptors
from twindex.images import Picture
from twindex.images.isolation import IsolatedDecoder
from twindex.numerics import Array
from twindex.planning.tables import LISTED, concatenated
from twindex.settings.method import MethodSettings
from twindex.stages import batches
from twindex.stages.build import Build, SharedSource
from twindex.stages.partitions import Partitions
from twindex.stages.pretrained import save_model
from twindex.stages.scan import Scan
from twindex.stages.upgrade import pins_model_again
from twindex.store.reading import read_group
from twindex.store.records import ArrayGroup
from twindex.store.sampling import key_draws
from twindex.store.writing import write_group


@dataclass(frozen=True)
class Describer:
    kind: str  # equal kinds give equal features for equal content
    width: int
    dtype: str  # in which features are stored
    descriptor: descriptors.Descriptor | None  # None for supplied features

    @property
    def side(self) -> int:
        """The size at which to decode pictures."""
        return self.descriptor.side if self.descriptor else 0

    @property
    def arrays(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape of a row, and the type, of each array that is made from an item's content."""
        arrays = {"hashes": ((16,), "uint8"), "features": ((self.width,), self.dtype)}
        pictures = {"sizes": ((2,), "uint32")}
        return {**arrays, **(pictures if self.descriptor else {})}

    def describe(self, pictures: Sequence[Picture]) -> dict[str, Array]:
        """Those arrays for some pictures, but for the hashes."""
        assert self.descriptor
        return {
            "features": self.descriptor.describe(pictures).astype(self.dtype),
            **picture_columns(pictures),
        }

    def batch_rows(self, items: int) -> int:
        """How many of that many items one task reads from the source. It is also the size of a shard."""
        if self.descriptor:
            return batches.picture_batch(items)
        return batches.row_batch(items, self.width * np.dtype(self.dtype).itemsize, least=256)


def picture_columns(pictures: Sequence[Picture]) -> dict[str, Array]:
    """The arrays that do not depend on the descriptor."""
    return {"sizes": np.array([(picture.width, picture.height) for picture in pictures], np.uint32)}


def choose_describer(build: Build, found: Scan, listed: Partitions) -> Describer:
    """A descriptor that learns from the collection, such as `paper`, is fitted on a sample of `listed`."""
    if supplied := found.source.row_type:
        return Describer("supplied:{}:{}".format(*supplied), *supplied, None)
    old, name, seed = build.old, build.settings.descriptor, build.settings.seed
    if old and old.descriptor and old.settings["descriptor"] == name and not pins_model_again(build):
        arrays = read_group(build.files, old.descriptor)
    elif build.pretrained:
        arrays = build.pretrained.arrays()
        if build.writer:
            save_model(build.writer, build.pretrained)
    elif count := descriptors.sample_size(name):
        executor = build.executor
        drawn = [executor.submit("vocabulary-draw", _draw, [table], count, seed) for table in listed]
        sample = batches.merge_in_tree(executor, "vocabulary-draw", _draw, drawn, count, seed)
        arrays = executor.result(
            executor.submit("vocabulary", _fit, found.shared_source, sample, build.settings)
        )
    else:
        arrays = descriptors.fit(name, [], seed).arrays()
    digest = xxh3_64()
    for title in sorted(arrays):
        digest.update(arrays[title].tobytes())
    descriptor = descriptors.load(name, arrays)
    kind, dtype = f"{name}:{digest.hexdigest()}", descriptors.feature_type(name)
    if old and old.feature_kind == kind:  # an index keeps the type that it began with: in format 1, float32
        dtype = old.segments[0].array("features").dtype
    return Describer(kind, sum(descriptor.blocks), dtype, descriptor)


def store_descriptor(build: Build, describer: Describer) -> ArrayGroup | None:
    """The descriptor's arrays in the store, where queries find them."""
    if build.old and build.old.feature_kind == describer.kind:
        return build.old.descriptor
    descriptor = describer.descriptor
    return write_group(build.files, build.run.data("descriptor"), descriptor.arrays()) if descriptor else None


def _draw(tables: list[pa.Table], count: int, seed: int) -> pa.Table:
    items = concatenated(tables, LISTED)
    return items.take(np.argsort(key_draws(items["key"].to_pylist(), seed), kind="stable")[:count])


def _fit(shared: SharedSource, sample: pa.Table, settings: MethodSettings) -> dict[str, Array]:
    """Bad files are passed over. Extraction meets them too, and reports them."""
    name, places = settings.descriptor, sample.sort_by("position")["place"].to_pylist()
    with IsolatedDecoder() as isolated, shared.source.reader() as reader:
        pictures = reader.pictures(places, partial(isolated.decode, side=descriptors.side_of(name)))
        return descriptors.fit(name, pictures, settings.seed).arrays()
