"""Numbers from any array library, as a NumPy array. None of those libraries is imported."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array


def as_array(values: object, what: str) -> Array:
    """An array, a tensor, a data frame or a sequence of rows, in the same shape. A copy only if need be.

    Tensors may need gradients or be on a GPU. bfloat16 and other floats that NumPy lacks become float32,
    which holds them exactly, and `longdouble` becomes float64. The caller checks the shape, and that the type
    is numeric. `what` is a plural for messages, such as "the queries".
    """
    array = _converted(values, what)
    if hasattr(values, "columns") and array.dtype.kind == "O" and array.ndim == 2 and len(array):
        for name, cell in zip(values.columns, array[0], strict=True):
            if isinstance(cell, list | tuple | np.ndarray):
                raise InputError(
                    f"{what} are a data frame whose column {name!r} holds vectors; pass that column alone"
                )
    if array.dtype.kind == "O" and array.ndim and all(map(_holds_numbers, array.flat[:1])):
        array = _converted(array.tolist(), what)  # a column of vectors, or one of pandas' nullable types
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:
        try:
            with np.errstate(over="raise"):
                return array.astype(np.float64)
        except FloatingPointError:
            raise InputError(f"{what} hold values beyond the range of float64; scale them down") from None
    if array.dtype.type.__module__ == "ml_dtypes" and np.can_cast(array.dtype, np.float32):  # as JAX has them
        return array.astype(np.float32)
    return array


def _holds_numbers(cell: object) -> bool:
    """Not so for paths, bytes or PIL images, though NumPy would make an array of those too."""
    return isinstance(cell, Number | list | tuple) or hasattr(cell, "__array__")


def _converted(values: Any, what: str) -> Array:
    try:
        return np.asarray(_without_tensors(values))
    except ValueError:
        raise InputError(f"{what} are not a table of numbers: their rows differ in length") from None
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{what} cannot be read as numbers ({error}); pass a NumPy array") from None


def _without_tensors(values: Any) -> Any:
    """The same values, with NumPy arrays in the place of a PyTorch tensor or of rows that are tensors."""
    if hasattr(type(values), "detach"):
        tensor = values.detach().cpu().to_dense()
        unknown_to_numpy = str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))
        return (tensor.float() if unknown_to_numpy else tensor).numpy(force=True)
    if isinstance(values, Sequence) and any(hasattr(type(row), "detach") for row in values):
        return [_without_tensors(row) for row in values]
    return values
