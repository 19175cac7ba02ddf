"""Which items meet a filter. Each function gives a bool for every item, in the order of `Index.keys()`."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from numbers import Integral

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.search.conditions import Condition
from twindex.search.items import ItemTable, composed
from twindex.search.operands import Span, number_in, span_of
from twindex.search.patterns import matching_keys
from twindex.sources.keys import key_of
from twindex.wording import quoted

_TEXT_TYPES = ("string", "empty")
_TEXT_ORDERS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
# Each operator, and the end of a value's span that it compares with.
_NUMBER_ORDERS = {
    "<": (operator.lt, 0),
    "<=": (operator.le, 1),
    ">": (operator.gt, 1),
    ">=": (operator.ge, 0),
}


def meeting_all(table: ItemTable, conditions: Iterable[Condition]) -> Array:
    """The items that meet every condition, except that those with `=` on one column are alternatives."""
    masks = []
    groups: dict[tuple[str, str], list[object]] = {}
    for condition in conditions:
        if condition.operator in ("=", "!="):
            groups.setdefault((condition.column, condition.operator), []).append(condition.value)
        else:
            masks.append(_in_order(table, condition))
    for (column, sign), values in groups.items():
        equal = equal_to_any(table, column, values)
        masks.append(equal if sign == "=" else ~equal & _present(table.whole(column)))
    return reduce(operator.and_, masks)


def equal_to_any(table: ItemTable, column: str, values: Iterable[object]) -> Array:
    """The items whose value in a column is one of these. None, NaN and NaT stand for a missing value."""
    given = [value.as_py() if isinstance(value, pa.Scalar) else value for value in values]
    present = [value for value in given if not _is_missing(value, column)]
    if table.types[column] not in _TEXT_TYPES:
        spans = [_span(table, column, value) for value in present]
        chosen = _within_any(_numbers(table.whole(column)), spans) & _present(table.whole(column))
    elif column == "key":
        chosen = matching_keys(table.comparable(column), [_text(table, column, value) for value in present])
    else:
        texts = pa.array([_text(table, column, value) for value in present], pa.string())
        chosen = np.asarray(pc.is_in(table.comparable(column), texts))
    return chosen if len(present) == len(given) else chosen | ~_present(table.whole(column))


def meeting_expression(table: ItemTable, expression: pc.Expression) -> Array:
    """The items for which a pyarrow expression is true, by pyarrow's own rules."""
    text = str(expression)  # which is all that pyarrow tells of the columns that it needs
    columns = {name: table.whole(name) for name in table.types if name in text}
    position = "_" * (1 + max(map(len, table.types)))  # unlike any column's name
    chosen = np.zeros(table.snapshot.manifest.items, bool)
    try:
        kept = pa.table(columns | {position: np.arange(len(chosen))}).filter(expression)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        reason = str(error).splitlines()[0].partition(") in ")
        cause = reason[0] + reason[1][:1]  # without the schema that follows the name of an unknown column
        raise InputError(
            f"this index cannot be filtered by {quoted(text)} ({cause}); {table.listed()}"
        ) from None
    chosen[kept[position].to_numpy()] = True
    return chosen


def _in_order(table: ItemTable, condition: Condition) -> Array:
    """The items that meet a condition with <, <=, > or >=."""
    name, sign, value, bare = condition
    column = table.whole(name)
    if table.types[name] not in _TEXT_TYPES:
        span = _span(table, name, value)
    elif bare and number_in(value) is not None and any(map(str.isdigit, str(value))):
        column = _text_as_numbers(column, condition)  # as text, 10 would come before 9
        span = span_of(value, "int64" if pa.types.is_integer(column.type) else "float64")
    else:
        ordered = _TEXT_ORDERS[sign](table.comparable(name), _text(table, name, value))
        return np.asarray(ordered.fill_null(False))
    compare, end = _NUMBER_ORDERS[sign]
    chosen: Array = compare(_numbers(column), span[end]) & _present(column)
    return chosen


def _text_as_numbers(column: pa.ChunkedArray, condition: Condition) -> pa.ChunkedArray:
    for kind in (pa.int64(), pa.uint64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return column.cast(kind)
    name, sign, value, _ = condition
    raise InputError(
        f"the column {name} holds text that is not all numbers, so it cannot be compared with the number "
        f'{value}; to compare in alphabetical order, put quotes round the value: {name}{sign}"{value}"'
    )


def _within_any(numbers: Array, spans: Sequence[Span]) -> Array:
    """Whether each number lies in a span: it does if more of them start by it than end before it."""
    if numbers.dtype.kind != "f":
        limits = np.iinfo(numbers.dtype)
        spans = [(max(first, limits.min), min(last, limits.max)) for first, last in spans]
    firsts, lasts = np.array([span for span in spans if span[0] <= span[1]], numbers.dtype).reshape(-1, 2).T
    return np.sort(firsts).searchsorted(numbers, "right") > np.sort(lasts).searchsorted(numbers, "left")


def _numbers(column: pa.ChunkedArray) -> Array:
    """A column that is not text, in the units of `span_of`, with 0 for a missing value."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.int32())
    if column.type != pa.uint64():
        column = column.cast(pa.float64() if pa.types.is_floating(column.type) else pa.int64())
    return np.asarray(column.fill_null(0))


def _present(column: pa.ChunkedArray) -> Array:
    return np.asarray(column.is_valid())


def _is_missing(value: object, column: str) -> bool:
    if isinstance(value, str):
        return column == "label" and not value  # as `Index.labels()` gives it
    return not isinstance(value, Integral) and str(value) in ("None", "nan", "NaN", "NaT", "<NA>")


def _span(table: ItemTable, column: str, value: object) -> Span:
    try:
        return span_of(value, table.types[column])
    except ValueError as error:
        raise _refusal(table, column, value, str(error)) from None


def _text(table: ItemTable, column: str, value: object) -> str:
    """The value as `ItemTable.comparable` would hold it. An integer stands for its digits."""
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise _refusal(table, column, value, "is not text")
    text = value if isinstance(value, str) else str(number_in(value))
    try:
        text.encode()
    except UnicodeEncodeError:
        if column not in ("key", "label"):
            raise _refusal(table, column, value, "holds bytes that are not UTF-8") from None
        text = key_of(text)  # a file's name, as the shell completed it
    return composed(text)


def _refusal(table: ItemTable, column: str, value: object, reason: str) -> InputError:
    shown = quoted(value) if isinstance(value, str) else f"the {type(value).__name__} {quoted(str(value))}"
    return InputError(f"cannot filter this index by {column}: {shown} {reason}; {table.listed()}")
