"""Makes a training task give the same result in any process, however often it runs."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from twindex.numerics.blas import one_blas_thread

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def reproducible(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Decorate a task, so that its result depends only on the values of its positional arguments.

    Training magnifies a difference in the last digit of a sum, and the order of a sum depends on the number
    of BLAS threads and on an array's layout. So the task runs on one thread, and each array in its
    arguments' lists and dataclasses is made C-ordered and aligned. It is also made writable, or numba would
    compile every kernel again for read-only arrays. Random generators are copied, so the task may draw from
    them, and a retry draws the same numbers.
    """

    @wraps(function)
    def task(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        with one_blas_thread():
            return function(*_normalised(list(arguments)), **options)

    return task


def _normalised(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    if isinstance(value, np.random.Generator):
        return deepcopy(value)
    if isinstance(value, list):
        return [_normalised(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: _normalised(getattr(value, each.name)) for each in fields(value)})
    return value
