"""One version's items, under one numbering of rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from twindex.numerics import Array
from twindex.numerics.halves import widened
from twindex.search.kernels.nearest import COSINE, INNER_PRODUCT, L2, Space
from twindex.search.models import Models
from twindex.settings.method import MethodSettings
from twindex.store.columns import Columns
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.metadata import Metadata
from twindex.store.reading import Reader

_SLAB_BYTES = 8 << 20
_SLAB_ROWS = 8192


class Snapshot:
    """One version's settings, models and columns. Nothing is read from the store until it is needed."""

    def __init__(self, files: Files, manifest: Manifest) -> None:
        self.files, self.manifest = files, manifest
        self.settings = MethodSettings.checked(**manifest.settings)
        self.models = Models(files, manifest.model, self.settings)
        self.columns = Columns(files, manifest.segments)
        self.metadata = Metadata(manifest, self.columns)
        self.cosine = self.settings.metric == "cosine"

    @cached_property
    def space(self) -> Space:
        """The metric and the scaling, as kernels take them."""
        metric = {"l2": L2, "cosine": COSINE, "ip": INNER_PRODUCT}[self.settings.metric]
        scaling = self.models.projection.scaling
        return Space(metric, np.array(scaling.centre, np.float64), scaling.scale)

    @cached_property
    def width(self) -> int:
        """The dimensions of a vector."""
        return self.vector_readers[0].array.shape[1]

    @cached_property
    def vector_readers(self) -> list[Reader]:
        return self.columns.readers("vectors")

    @cached_property
    def vector_type(self) -> type[np.generic]:
        """The smallest of the four types that kernels read which holds the vectors exactly."""
        stored = np.result_type(*(reader.dtype for reader in self.vector_readers))
        kinds = np.uint8, np.float16, np.float32
        return next((kind for kind in kinds if np.can_cast(stored, kind)), np.float64)

    def vectors(self, rows: Array) -> Array:
        """The (n, d) stored vectors of (n,) rows, in the given order. float16 is widened to float32."""
        return widened(self.columns.take(self.vector_readers, rows))

    def compact_vectors(self, rows: Array) -> Array:
        """The same in `vector_type`."""
        return self.columns.take(self.vector_readers, rows).astype(self.vector_type, copy=False)

    def slab_rows(self, rows: Array) -> list[Array]:
        """Consecutive parts of `rows`, whose vectors take a few megabytes each."""
        step = min(_SLAB_ROWS, max(1, _SLAB_BYTES // (4 * self.width)))
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def vector_slabs(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each of the `slab_rows`, with its (m, d) vectors."""
        return ((part, self.vectors(part)) for part in self.slab_rows(rows))
