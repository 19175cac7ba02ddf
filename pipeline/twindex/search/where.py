"""From the `label` and `where` of a search to a `RowFilter`. Those used last are kept."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from twindex.errors import InputError
from twindex.search.conditions import parse_condition
from twindex.search.filters import LabelFilters, RowFilter
from twindex.search.items import ItemTable

if TYPE_CHECKING:
    from pyarrow.compute import Expression

Label: TypeAlias = str | Iterable[str] | None
Where: TypeAlias = "Mapping[str, Any] | str | Iterable[str] | Expression | None"

_KEPT_FILTERS = 16


class Filters:
    """The filters of one open index. Threads may share it.

    A `where` is copied into tuples, which are both the key of the cache and all that the filter is made from.
    So a caller may change its dictionary between searches, or pass an iterator.
    """

    def __init__(self, table: ItemTable) -> None:
        self._table, self._labels = table, LabelFilters(table.snapshot)
        # Not a bound method: that cycle would keep the filters in memory after their index is dropped.
        self._kept = lru_cache(_KEPT_FILTERS)(partial(_new_filter, table))

    def matching(self, label: Label, where: Where) -> RowFilter | None:
        """The items that have one of the labels and meet `where`. None if neither narrows the search."""
        labelled = None if label is None else self._labels[label]
        if where is None:
            return labelled
        form, parts = _frozen(where)
        if not parts:
            return labelled
        try:
            return self._kept(labelled, form, *parts)
        except TypeError:  # a part cannot be hashed, so it is no condition or value. This says which it is
            return _new_filter(self._table, labelled, form, *parts)


class _ComparableExpression:
    """A pyarrow expression as a key. Its own `==` builds another expression."""

    def __init__(self, expression: "Expression") -> None:
        self.expression = expression

    def __hash__(self) -> int:
        return 0  # its text would take longer to make than the few comparisons take

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ComparableExpression) and self.expression.equals(other.expression)


def _frozen(where: Any) -> tuple[str, list[Any]]:
    """The form of `where`, and its parts. This is on the path of a single query, so common types go first."""
    kind = type(where)
    if kind is list:
        return "conditions", where
    if kind is not dict:
        if isinstance(where, str):
            return "conditions", [where]
        if kind.__name__ == "Expression" and kind.__module__.startswith("pyarrow"):
            return "expression", [_ComparableExpression(where)]
        if not isinstance(where, Mapping):
            if isinstance(where, bytes) or not isinstance(where, Iterable):
                raise InputError(
                    "where must be a dictionary, conditions such as 'year>=2020', or a pyarrow expression, "
                    f"not {kind.__name__}"
                )
            return "conditions", list(where)
    # Types are part of the key, as True equals 1 and a column may take only one of them.
    parts: list[Any] = []
    for name, value in where.items():
        kind = type(value)
        if kind is str or kind is int or (kind is not list and _is_scalar(value)):
            parts += name, (value,), kind
        else:
            values = tuple(value)
            parts += name, values, tuple(map(type, values))
    return "values", parts


def _is_scalar(value: object) -> bool:
    """A mapping counts as one, so that it is refused and not taken for a list of its keys."""
    return (
        not hasattr(value, "__iter__")
        or isinstance(value, str | bytes | Mapping)
        or getattr(value, "ndim", None) == 0
    )


def _new_filter(table: ItemTable, labelled: RowFilter | None, form: str, *parts: Any) -> RowFilter:
    from twindex.search import matching  # and with it pyarrow, which other searches do without

    with table.reading():
        if form == "conditions":
            masks = [matching.meeting_all(table, [parse_condition(text, table) for text in parts])]
        elif form == "expression":
            masks = [matching.meeting_expression(table, parts[0].expression)]
        else:
            columns = zip(map(table.column_named, parts[::3]), parts[1::3], strict=True)
            masks = [matching.equal_to_any(table, column, values) for column, values in columns]
        if labelled:
            masks.append(labelled.allowed[table.snapshot.columns.alive])
        return RowFilter.of_items(table.snapshot, np.logical_and.reduce(masks))
