"""Checks on the arguments of public functions."""

from numbers import Integral

from twindex.errors import InputError


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as an int, or raise InputError if it is no integer from `least` to `most`.

    NumPy's integers count, but True and False do not. `name` is the argument's name, for the message.
    """
    if type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool)):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    span = f"of {least} or more" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")
