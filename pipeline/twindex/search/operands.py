"""A condition's value in the terms of a column that is not text.

Each value becomes the first and the last stored number that equal it. A day is all of its microseconds in a
column of times, and 2020.5 is the empty span from 2021 to 2020 in a column of integers. So every operator is
one comparison with one end of the span, and nothing is rounded the wrong way.
"""

import calendar
import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from numbers import Integral

import numpy as np

Span = tuple[int, int] | tuple[float, float]

_TRUTHS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}
_BEYOND_INTEGERS = Decimal(2**65)
_DAY = 86_400_000_000  # microseconds
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PERIOD = re.compile(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d", re.IGNORECASE)
_TIME_FORM = "is not a date or a time; write it as 2020-05-31 or 2020-05-31T14:30:00"


def span_of(value: object, kind: str) -> Span:
    """The stored numbers that equal `value` in a column of that type. A ValueError says why there are none.

    Truths are 0 and 1, dates are days since 1970, and times are microseconds since then.
    """
    if kind == "bool":
        if (truth := _TRUTHS.get(str(value).lower())) is None:
            raise ValueError("is neither true nor false")
        return truth, truth
    if kind == "date":
        first, last = _microseconds(str(value), zoned=False)
        return -(-first // _DAY), last // _DAY
    if kind.startswith("timestamp"):
        return _microseconds(str(value), zoned=kind == "timestamp_utc")
    if (number := number_in(value)) is None:
        raise ValueError("is not a number")
    if kind.startswith("float"):
        nearest = _as_float32(float(number)) if kind == "float32" else float(number)
        return nearest, nearest
    number = max(-_BEYOND_INTEGERS, min(number, _BEYOND_INTEGERS))  # or 1e999999 would be written out
    return math.ceil(number), math.floor(number)


def number_in(value: object) -> Decimal | None:
    """The exact value of a number, or of text that spells one. None for anything else, and for NaN."""
    try:
        if isinstance(value, Integral) and not isinstance(value, bool):
            return Decimal(int(value))
        number = Decimal(value if isinstance(value, float) else str(value))
    except InvalidOperation:
        return None
    return None if number.is_nan() else number


def _as_float32(number: float) -> float:
    """Rounded as the column's values were, so that 0.1 equals the stored 0.1; unless it is out of range."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = float(np.float32(number))
    return rounded if rounded and math.isfinite(rounded) else number


def _microseconds(text: str, zoned: bool) -> tuple[int, int]:
    """The first and last of a year, a month, a day or an instant. One without a zone is taken as UTC."""
    period = _PERIOD.fullmatch(text)
    if not (period or _INSTANT.match(text)):
        raise ValueError(_TIME_FORM)
    try:
        if period:
            return _whole_days(*(int(part) for part in period.groups() if part))
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(_TIME_FORM) from None
    if moment.tzinfo and not zoned:
        raise ValueError("has a time zone, and the column's values have none; leave the zone out")
    instant = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return instant, instant


def _whole_days(year: int, month: int | None = None, day: int | None = None) -> tuple[int, int]:
    if month is None:
        first, last = date(year, 1, 1), date(year, 12, 31)
    elif day is None:
        first, last = date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1])
    else:
        first = last = date(year, month, day)
    return (first - _EPOCH.date()).days * _DAY, ((last - _EPOCH.date()).days + 1) * _DAY - 1
