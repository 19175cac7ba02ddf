"""Descriptors turn pictures into features."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from twindex.descriptors import neural
from twindex.descriptors.classic import Classic
from twindex.descriptors.gist import grey_gist
from twindex.descriptors.mobilenet import MobileNet
from twindex.descriptors.neural import anchored
from twindex.descriptors.paper import Paper
from twindex.descriptors.reduction import FeatureSpace
from twindex.errors import InputError
from twindex.images import Picture
from twindex.numerics import Array, Floats
from twindex.progress import Progress

__all__ = [
    "NAMES",
    "Descriptor",
    "anchored",
    "feature_type",
    "fit",
    "grey_gist",
    "load",
    "sample_size",
    "side_of",
]


class Descriptor(Protocol):
    """A frozen way to describe pictures. A picture's features never depend on the rest of its batch."""

    @property
    def name(self) -> str:
        """One of `NAMES`, or `hf:` and a model's name or absolute folder."""

    @property
    def side(self) -> int:
        """The `side` at which to decode its pictures."""

    @property
    def blocks(self) -> tuple[int, ...]:
        """The widths of the joined blocks."""

    @property
    def dimensions(self) -> int:
        """How many dimensions PCA should keep."""

    @property
    def space(self) -> FeatureSpace:
        """What its features mean. With the metric, that decides whether PCA is applied at all."""

    def describe(self, pictures: Sequence[Picture]) -> Floats:
        """(n, sum(blocks)) finite features."""

    def arrays(self) -> dict[str, Array]:
        """All that was learned, as numeric arrays for `load`."""


@dataclass(frozen=True)
class _Recipe:
    side: int
    sample_size: int
    fit: Callable[[Iterable[Picture], int], Descriptor]
    load: Callable[[Mapping[str, Array]], Descriptor]
    feature_type: str = "float16"


def _fetch_mobilenet(pictures: Iterable[Picture], seed: int) -> Descriptor:
    from twindex.descriptors.mobilenet.weights import read_weights

    return MobileNet.from_weights(read_weights(Progress()))


_RECIPES = {
    "mobilenet": _Recipe(MobileNet.side, 0, _fetch_mobilenet, MobileNet.load, "uint8"),
    "classic": _Recipe(Classic.side, 0, lambda pictures, seed: Classic(), lambda arrays: Classic()),
    "paper": _Recipe(Paper.side, Paper.sample_size, Paper.fit, Paper.load),
}
NAMES = (*_RECIPES, neural.DINOV2, neural.SIGLIP)


def sample_size(name: str) -> int:
    """How many pictures `fit` would like; it makes do with fewer. 0 if it learns nothing."""
    return _recipe(name).sample_size


def side_of(name: str) -> int:
    """The `side` at which to decode pictures for this descriptor, for fitting too."""
    return _recipe(name).side


def feature_type(name: str) -> str:
    """The NumPy type in which a new index stores this descriptor's features."""
    return _recipe(name).feature_type


def fit(name: str, pictures: Iterable[Picture], seed: int) -> Descriptor:
    """Learn a descriptor from a sample of the collection, which is read once, a picture at a time."""
    return _recipe(name).fit(pictures, seed)


def load(name: str, arrays: Mapping[str, Array]) -> Descriptor:
    """Restore a descriptor from its `arrays()`."""
    return _recipe(name).load(arrays)


def _recipe(name: str) -> _Recipe:
    if neural.is_neural(name):
        neural.require_extra(name)
        # A sample of one has the model tried on a worker, which keeps it, and never loaded by the driver.
        return _Recipe(
            neural.USUAL_SIDE,
            1,
            lambda pictures, seed: neural.Neural.fit(name),
            partial(neural.Neural.load, name),
        )
    if name not in _RECIPES:
        raise InputError(
            f"There is no descriptor {name!r}. Choose one of: {', '.join(NAMES)}, hf:NAME_OR_FOLDER."
        )
    return _RECIPES[name]
