"""One version's items, under one numbering of rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from twindex.numerics import Array
from twindex.numerics.halves import widened
from twindex.search.models import Models
from twindex.settings.method import MethodSettings
from twindex.store.columns import Columns
from twindex.store.files import Files
from twindex.store.manifest import Manifest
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
        self.cosine = self.settings.metric == "cosine"

    @cached_property
    def vector_readers(self) -> list[Reader]:
        return self.columns.readers("vectors")

    @cached_property
    def vector_type(self) -> type[np.generic]:
        """The smallest of the three types that kernels are compiled for which holds the vectors exactly."""
        stored = np.result_type(*(reader.dtype for reader in self.vector_readers))
        return next((kind for kind in (np.uint8, np.float32) if np.can_cast(stored, kind)), np.float64)

    def vectors(self, rows: Array) -> Array:
        """The (n, d) stored vectors of (n,) rows, in the given order. float16 is widened to float32."""
        return widened(self.columns.take(self.vector_readers, rows))

    def vector_slabs(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield consecutive parts of `rows`, each with its (m, d) vectors, a few megabytes at a time."""
        width = self.vector_readers[0].array.shape[1]
        step = min(_SLAB_ROWS, max(1, _SLAB_BYTES // (8 * width)))
        for start in range(0, len(rows), step):
            yield rows[start : start + step], self.vectors(rows[start : start + step])
