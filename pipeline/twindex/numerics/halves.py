"""Reading float16, in which vectors are stored, as the float32 that searches compute in."""

from functools import cache

import numpy as np

from twindex.numerics import Array


def widened(values: Array) -> Array:
    """float16 values as float32, twice as fast as `astype`. An array of another type is returned as it is."""
    if values.dtype != np.float16:
        return values
    wide: Array = _every_half().take(values.view(np.uint16))
    return wide


@cache
def _every_half() -> Array:
    with np.errstate(invalid="ignore"):  # some are signalling NaNs
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
