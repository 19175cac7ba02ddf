"""The table of hashing methods, and the entry points that look one up by name."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twindex.checks import whole_number
from twindex.errors import InputError
from twindex.hashing.checks import as_classes, as_vectors, check_finite
from twindex.hashing.models import Hasher, from_arrays
from twindex.hashing.sample import TrainingSample, draw_sample
from twindex.hashing.task import reproducible
from twindex.limits import MAX_BITS
from twindex.numerics import Array
from twindex.numerics.tasks import InProcess, Pending, Tasks
from twindex.settings.twin import TwinSettings

# The methods' own modules are imported late, so that loading a model and encoding with it need no numba.
if TYPE_CHECKING:
    from twindex.hashing.twin.fitting import Prepared

_VectorsAndLabels = tuple[ArrayLike, ArrayLike | None]


class _Method(NamedTuple):
    rows: int  # the most that it trains on without labels
    labelled_rows: int = 0  # the most with labels; 0 if the method cannot use them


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
    """The most rows that `fit` trains the named method on, with or without labels."""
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
) -> Hasher:
    """Fit a hasher in this process. The same arguments always give the same hasher.

    Args:
        name: One of `NAMES`.
        vectors: (n, d) finite values of any real type. A random sample of at most `sample_size` rows is used.
        bits: The length of a code.
        labels: (n,) whole numbers or strings, from which a method in `SUPERVISED` learns to give the items
            of a class similar codes. Negative numbers, None and "" mean unlabelled. Labels too few to learn
            from are ignored, and the hasher's `notes["supervised"]` is then False.
        seed: Decides every random draw.
        settings: Of the twin hasher; the other methods have none.
    """
    tasks = InProcess()
    hasher: Hasher = tasks.result(submit_fit(tasks, name, (vectors, labels), bits, seed, settings))
    return hasher


def submit_fit(
    tasks: Tasks, method: str, sample: Pending, bits: int, seed: int, settings: TwinSettings | None = None
) -> Pending:
    """Schedule `fit` as a task graph, without waiting for any task.

    `sample` yields (n, d) vectors and their (n,) labels or None, as a tuple. The result yields the same
    `Hasher` as `fit` gives, whichever workers run the tasks. Every task's name starts with `fitness-`.
    A baseline is one task, and `twin/graph.py` shows the twin hasher's.
    """
    _method(method)
    bits, seed = whole_number("bits", bits, 1, MAX_BITS), whole_number("seed", seed, 0)
    if method != "twin":
        return tasks.submit(f"fitness-{method}", _fit_baseline, method, sample, bits, seed)
    from twindex.hashing.twin.graph import submit_stages

    settings = settings or TwinSettings()
    prepared = tasks.submit("fitness-prepare", _prepare_twin, sample, bits, seed, settings)
    return submit_stages(tasks, prepared, settings)


def load(name: str, arrays: Mapping[str, Array]) -> Hasher:
    """Rebuild a hasher from its `arrays()`. It encodes as the original did, but has no notes."""
    _method(name)
    return from_arrays(arrays)


@reproducible
def _fit_baseline(name: str, given: _VectorsAndLabels, bits: int, seed: int) -> Hasher:
    rng = np.random.default_rng(seed)
    sample = _check_and_draw(name, *given, rng)
    hasher: Hasher = import_module(f"twindex.hashing.{name}").fit(sample, bits, rng)
    return replace(hasher, notes=sample.notes())


@reproducible
def _prepare_twin(
    given: _VectorsAndLabels, bits: int, seed: int, settings: TwinSettings
) -> "Prepared | Hasher":
    from twindex.hashing.twin.fitting import prepare

    rng = np.random.default_rng(seed)
    return prepare(_check_and_draw("twin", *given, rng), bits, rng, settings)


def _check_and_draw(
    name: str, vectors: ArrayLike, labels: ArrayLike | None, rng: np.random.Generator
) -> TrainingSample:
    rows = as_vectors(vectors)
    if len(rows) == 0:
        raise InputError("a hasher cannot be fitted to no vectors; give at least one row")
    classes = as_classes(labels, len(rows)) if labels is not None and name in SUPERVISED else None
    check_finite(rows)
    return draw_sample(rows, classes, sample_size(name, classes is not None), rng)


def _method(name: str) -> _Method:
    if name not in NAMES:
        raise InputError(f"there is no hasher named {name!r}; choose from {', '.join(NAMES)}")
    return _METHODS[name]
