"""The trained parts of a version, each read from the store when it is first needed."""

from functools import cached_property

import numpy as np

from twindex import hashing
from twindex.descriptors.reduction import Reduction
from twindex.errors import InputError
from twindex.numerics import Array
from twindex.numerics.projection import Projection
from twindex.numerics.scaling import unit_rows
from twindex.settings.method import MethodSettings
from twindex.store.files import Files
from twindex.store.manifest import Model
from twindex.store.reading import read_group
from twindex.surrogate.network import QuantizerNetwork
from twindex.surrogate.table import IvfModel


class Models:
    """The hasher, the IVF model and the PCA of image features."""

    def __init__(self, files: Files, record: Model, settings: MethodSettings) -> None:
        self._files, self._record, self.settings = files, record, settings
        self.vector_type = record.vector_type

    def is_same_as(self, other: "Models") -> bool:
        """Whether either may stand in for the other, as they do for two versions with no training between."""
        counts = {"newcomers": 0}  # which every update changes
        same_record = self._record.model_copy(update=counts) == other._record.model_copy(update=counts)
        return same_record and self.settings == other.settings

    @cached_property
    def hasher(self) -> hashing.Hasher:
        """What makes the public binary codes."""
        return hashing.load(self.settings.hasher, read_group(self._files, self._record.hasher))

    @cached_property
    def projection(self) -> Projection:
        """The same as `table.projection`, without reading the centroids, of which there can be 65,536."""
        return Projection.from_arrays(read_group(self._files, self._record.table))

    @cached_property
    def table(self) -> IvfModel:
        """What assigns items and queries to IVF lists."""
        network = QuantizerNetwork.from_arrays(read_group(self._files, self._record.network))
        return IvfModel.from_arrays(read_group(self._files, self._record.table), network)

    @cached_property
    def reduction(self) -> Reduction | None:
        """The PCA of image features. None if features are their own vectors."""
        group = self._record.reduction
        return Reduction.from_arrays(read_group(self._files, group)) if group else None

    def vectors(self, features: Array) -> Array:
        """(n, width) features to the (n, d) vectors that distances are measured on.

        They are rounded as the stored ones are, so an indexed item is at distance 0 from itself.
        """
        if not self.reduction:
            return features
        with np.errstate(over="ignore", invalid="ignore"):  # an array of queries can hold anything
            vectors = self.reduction.apply(features)
            rounded = vectors.astype(self.vector_type)
        if not np.isfinite(vectors).all():
            raise InputError("a query's values are too large for float32; give features of this descriptor")
        vectors = np.where(np.isfinite(rounded), rounded, vectors)
        if self.settings.metric == "cosine":
            # The collection's mean, which a lone picture is, becomes zero. A cosine needs a direction.
            vectors[~vectors.any(axis=1), 0] = 1
        return vectors

    def inputs(self, vectors: Array) -> Array:
        """(n, d) vectors as the hasher and the IVF model take them: see `model_inputs`."""
        return model_inputs(vectors, self.settings)


def model_inputs(vectors: Array, settings: MethodSettings) -> Array:
    """Scale (n, d) vectors to length 1 if the metric is cosine. The hasher and the IVF model know only L2."""
    return unit_rows(vectors) if settings.metric == "cosine" else vectors
