"""Array helpers and compiler support that several methods share. None knows of indexes or clusters."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

# Imported now, so that the sources are hashed before any module that kernels use is read.
from twindex.numerics import fingerprint as fingerprint

Array = NDArray[Any]
Floats = NDArray[np.float32]
Codes = NDArray[np.uint8]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def helper(**options: Any) -> Callable[[_Function], _Function]:
    """Compile a function that only kernels call and that allocates no array, in far less time."""
    import numba

    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Callable[[_Function], _Function], numba.njit(error_model="numpy", **options))


def kernel(**options: Any) -> Callable[[_Function], _Function]:
    """Compile a function with numba, to run without the GIL. `options` go to `numba.njit`.

    The machine code is kept on disk by `kernel_cache`. A module that uses this must be among the sources
    that `fingerprint` covers, and so must all that it imports from twindex.
    """
    import numba

    from twindex.numerics.kernel_cache import KernelCache

    def decorate(function: _Function) -> _Function:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        dispatcher._cache = KernelCache(function)  # where `cache=True` would put numba's own
        return cast(_Function, dispatcher)

    return decorate


def compiled_for(function: _Function, *example: object) -> _Function:
    """A kernel's machine code for arguments like these, to be called without numba's check of their types.

    That check takes longer than a small search. The caller must keep to the same types and layouts.
    """
    import numba

    dispatcher: Any = function
    return cast(_Function, dispatcher.compile(tuple(map(numba.typeof, example))))
