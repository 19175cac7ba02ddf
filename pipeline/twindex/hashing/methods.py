"""The table of hashing methods, and the entry points that look one up by name."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from twindex.errors import InputError
from twindex.hashing.checks import as_classes, as_vectors, check_finite, whole_number
from twindex.hashing.models import Hasher, from_arrays
from twindex.hashing.sample import draw_sample
from twindex.limits import MAX_BITS
from twindex.numerics import Array
from twindex.numerics.team import Team, alone
from twindex.settings.twin import TwinSettings


class _Method(NamedTuple):
    rows: int
    labelled_rows: int = 0  # 0: the method has no use for labels


_METHODS = {
    "twin": _Method(5_000, 20_000),
    "lsh": _Method(5_000),
    "sh": _Method(10_000),
    "itq": _Method(10_000),
    "bre": _Method(5_000, 5_000),
    "mlh": _Method(5_000, 20_000),
}

NAMES = tuple(_METHODS)
SUPERVISED = tuple(name for name, method in _METHODS.items() if method.labelled_rows)


def sample_size(name: str, supervised: bool) -> int:
    """The most rows that `fit` uses."""
    method = _method(name)
    return method.labelled_rows if supervised and method.labelled_rows else method.rows


def fit(
    name: str,
    vectors: ArrayLike,
    bits: int = 256,
    labels: ArrayLike | None = None,
    seed: int = 0,
    *,
    settings: TwinSettings | None = None,
    team: Team = alone,
) -> Hasher:
    """Fit the named hasher to (n, d) vectors of any real type. The result depends on the seed alone.

    With (n,) `labels`, a method in `SUPERVISED` learns from the labelled rows to keep classes together.
    Negative numbers, None and "" mean unlabelled. Labels too few to learn from are ignored, and
    `notes["supervised"]` says so. `settings` and `team` are for the twin hasher only.
    """
    method = _method(name)
    bits = whole_number("bits", bits, 1, MAX_BITS)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    rows = as_vectors(vectors)
    if len(rows) == 0:
        raise InputError("a hasher cannot be fitted to no vectors; give at least one row")
    classes = as_classes(labels, len(rows)) if labels is not None and method.labelled_rows else None
    check_finite(rows)
    # Methods are imported late, so that loading a model and encoding with it need no compiler.
    module = import_module(f"twindex.hashing.{'twin.fitting' if name == 'twin' else name}")
    extras = (settings or TwinSettings(), team) if name == "twin" else ()
    # BLAS sums in another order on several threads, and training magnifies the last digit.
    with threadpool_limits(1):
        sample = draw_sample(rows, classes, sample_size(name, classes is not None), rng)
        hasher: Hasher = module.fit(sample, bits, rng, *extras)
    return replace(hasher, notes={"rows": len(sample), "supervised": classes is not None, **hasher.notes})


def load(name: str, arrays: Mapping[str, Array]) -> Hasher:
    """The hasher whose `arrays()` these are. It encodes as the original did, but has no notes."""
    _method(name)
    return from_arrays(arrays)


def _method(name: str) -> _Method:
    if name not in NAMES:
        raise InputError(f"there is no hasher named {name!r}; choose from {', '.join(NAMES)}")
    return _METHODS[name]
