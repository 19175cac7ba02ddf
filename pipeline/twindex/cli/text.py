"""Printing. File names and labels stay text: they cannot steer a terminal or run in a spreadsheet."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from twindex.wording import counted as counted
from twindex.wording import visible as visible

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")


def show(line: str = "") -> None:
    """A line of results."""
    print(visible(line))


def tell(message: str) -> None:
    """A line for the person, beside the results."""
    print(visible(message), file=sys.stderr, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Columns flush right, but for the last, which may be of any length."""
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header) - 1)]
    for line in lines:
        show(indent + "  ".join([*map(str.rjust, line, widths), line[-1]]).rstrip())


def show_csv(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_MINIMAL)
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(value) for value in row] for row in rows)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _cell(value: str | float) -> str | float:
    if not isinstance(value, str):
        return value
    # A quoted line break is part of CSV; other control codes would still reach a terminal.
    text = "\n".join(map(visible, value.split("\n")))
    return f"'{text}" if _FORMULA.match(value) and not re.fullmatch(r"-\d+", value) else text
