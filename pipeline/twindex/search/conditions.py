"""The grammar of `--where`: a column, an operator and a value. A condition is data, and is never run."""

import re
from typing import NamedTuple

from twindex.errors import InputError
from twindex.search.items import ItemTable
from twindex.wording import quoted

_OPERATOR = re.compile("==|!=|<>|<=|>=|=|<|>")
_SYNONYMS = {"==": "=", "<>": "!="}
# What could be a second condition's column: text between "and", "or" or a separator, and an operator.
_JOINED = re.compile(r"(?:\b(?:and|or)\s|[&|,;])(?=([^=<>!]{1,100})[=<>!])", re.IGNORECASE)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_MISSING = ("null", "NULL")
_MOST_CHARACTERS = 10_000
_FORM = "write a column, one of = != < <= > >=, and a value, such as split=train"


class Condition(NamedTuple):
    column: str  # as the index spells it
    operator: str  # one of = != < <= > >=
    value: object  # text as it was typed, any scalar from Python, or None for a missing value
    bare: bool = False  # it was typed without quotes, so it may be meant as a number


def parse_condition(text: object, table: ItemTable) -> Condition:
    """Read text such as `year >= 2020`. All that follows the operator is the value, less any quotes."""
    if not isinstance(text, str):
        raise InputError(f"a condition must be a string, such as 'year>=2020', not {text!r}")
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"the condition {quoted(text)} is over the limit of {_MOST_CHARACTERS:,} characters")
    operators = list(_OPERATOR.finditer(text))
    if not operators:
        raise InputError(f"the condition {quoted(text)} has no operator; {_FORM}")
    # A column's name may hold an operator itself, as "width>height" does.
    found = next((at for at in operators if table.columns_like(_unquoted(text[: at.start()]))), operators[0])
    name, value = text[: found.start()].strip(), text[found.end() :].strip()
    if not name:
        raise InputError(f"the condition {quoted(text)} names no column; {_FORM}")
    column, operator = table.column_named(_unquoted(name)), _SYNONYMS.get(found[0], found[0])
    if not value:  # as an unset shell variable leaves it
        raise InputError(
            f"the condition {quoted(text)} has no value; write {column}=null for items that have none, "
            f'or {column}="" for empty text'
        )
    if not _QUOTED.fullmatch(value) and _holds_a_condition(value, table):
        raise InputError(
            f"{quoted(text)} looks like several conditions; give each by itself. All must hold, and repeats "
            "of = on one column mean any of them. If all this is one value, put quotes round it"
        )
    if value in _MISSING:
        if operator not in ("=", "!="):
            raise InputError(f"the condition {quoted(text)} cannot hold; null goes only with = or !=")
        return Condition(column, operator, None)
    return Condition(column, operator, _unquoted(value), bare=_unquoted(value) == value)


def _holds_a_condition(value: str, table: ItemTable) -> bool:
    """Whether a value goes on to a condition on one of the table's columns, as `val and year>2019` does.

    Taken as one text, it would equal no item's value, and so `!=` would pass them all.
    """
    return any(table.columns_like(_unquoted(name.lstrip(" ("))) for name in _JOINED.findall(value))


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
