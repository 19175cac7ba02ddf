"""Which features a run makes: the stored descriptor's, a newly fitted one's, or the user's own."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64

from twindex import descriptors
from twindex.cluster.workers import Workers
from twindex.errors import BadImageError
from twindex.images import Picture
from twindex.numerics import Array
from twindex.settings.method import MethodSettings
from twindex.sources import FeatureSource, ImageSource, Source
from twindex.sources.listing import Listing
from twindex.stages.guard import GuardedDecoder
from twindex.stages.sample import shuffled
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.reading import read_group


@dataclass(frozen=True)
class Describer:
    kind: str  # equal kinds give equal features for equal content
    width: int
    dtype: str
    descriptor: descriptors.Descriptor | None


def choose_describer(
    workers: Workers,
    source: Source,
    listing: Listing,
    settings: MethodSettings,
    files: Files,
    old: Manifest | None,
) -> Describer:
    if isinstance(source, FeatureSource):
        width, dtype = source.row_type
        return Describer(f"supplied:{width}:{dtype}", width, dtype, None)
    name = settings.descriptor
    if old and old.descriptor and old.settings["descriptor"] == name:
        arrays = read_group(files, old.descriptor)
    elif count := descriptors.sample_size(name):
        places = [listing.places[at] for at in sorted(shuffled(listing.keys, settings.seed)[:count].tolist())]
        with workers.stage("vocabulary"):
            arrays = workers.call("vocabulary", _fit, (source, settings), places)
    else:
        arrays = descriptors.fit(name, [], settings.seed).arrays()
    digest = xxh3_64()
    for title in sorted(arrays):
        digest.update(arrays[title].tobytes())
    descriptor = descriptors.load(name, arrays)
    return Describer(f"{name}:{digest.hexdigest()}", sum(descriptor.blocks), "float32", descriptor)


def _fit(shared: tuple[ImageSource, MethodSettings], places: Sequence[Any]) -> dict[str, Array]:
    source, settings = shared
    side = descriptors.side_of(settings.descriptor)

    def pictures() -> Iterator[Picture]:
        with source.reading() as open_item, GuardedDecoder() as guard:
            for place in places:
                # Extraction meets the same files, and reports them.
                with suppress(BadImageError, OSError, MemoryError), open_item(place) as file:
                    yield guard.decode(file, side)

    return descriptors.fit(settings.descriptor, pictures(), settings.seed).arrays()
