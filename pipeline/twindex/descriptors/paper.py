"""The descriptor of Emara, Fakhr and Abdelhalim (2016), section 4.2: the classic blocks and SURF-VLAD."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from twindex.descriptors import vlad
from twindex.descriptors.classic import Classic
from twindex.descriptors.reduction import FeatureSpace
from twindex.images import Picture
from twindex.numerics import Array, Floats


class Paper:
    """Five blocks, reduced to 25 dimensions. VLAD has 1,024 columns, the nearest fit to the paper's 1,000."""

    name = "paper"
    side = vlad.SIDE
    blocks = (*Classic.blocks, vlad.WIDTH)
    dimensions = 25
    space = FeatureSpace()
    sample_size = 300

    def __init__(self, vocabulary: Array) -> None:
        self._vocabulary = np.array(vocabulary, dtype=np.float32)
        self._vocabulary.flags.writeable = False

    @classmethod
    def fit(cls, pictures: Iterable[Picture], seed: int) -> Self:
        """Learn the visual words."""
        return cls(vlad.fit_vocabulary(pictures, seed))

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Self:
        """Restore the descriptor from its `arrays()`."""
        return cls(arrays["vocabulary"])

    def describe(self, pictures: Sequence[Picture]) -> Floats:
        """(n, 1856) features."""
        pooled = np.empty((len(pictures), vlad.WIDTH), dtype=np.float32)
        for row, picture in zip(pooled, pictures, strict=True):
            row[:] = vlad.vlad(vlad.surf_points(picture), self._vocabulary)
        return np.hstack([Classic().describe(pictures), pooled])

    def arrays(self) -> dict[str, Array]:
        """The (16, 64) visual words."""
        return {"vocabulary": self._vocabulary}
