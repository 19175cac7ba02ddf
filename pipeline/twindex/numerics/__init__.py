"""Array helpers that several methods share. Nothing here knows of files or clusters."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Codes = NDArray[np.uint8]
RowProduct = Callable[[Floats], Floats]
"""Multiplies (n, d) rows by one fixed (d, k) matrix."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def helper(**options: Any) -> Callable[[_Function], _Function]:
    """Compile a function that only kernels call, and that makes no array. It compiles in far less time."""
    import numba

    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Callable[[_Function], _Function], numba.njit(error_model="numpy", **options))


def kernel(**options: Any) -> Callable[[_Function], _Function]:
    """Compile a function with numba, cached on disk and without the GIL, keeping its annotations."""
    import numba

    return cast(
        Callable[[_Function], _Function], numba.njit(nogil=True, cache=True, error_model="numpy", **options)
    )
