"""Refusing the tables of data lakes.

Their Parquet files also hold deleted rows and earlier states of changed ones. Only the table's log says which
rows count, and twindex does not read it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import PurePosixPath

from twindex.errors import InputError
from twindex.sources.trees import File, open_tree

_LOG_FILE = re.compile(r"(.*/|)(?:(_delta_log)/.*|metadata/[^/]*\.metadata\.json(?:\.gz)?)")
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)+\Z")
_DELTA, _HUDI, _ICEBERG = "a Delta Lake", "a Hudi", "an Iceberg"


def is_log_file(path: str) -> bool:
    """Whether a path is that of a file in the log of a Delta Lake or Iceberg table."""
    return ("_delta_log/" in path or ".metadata.json" in path) and bool(_LOG_FILE.fullmatch(path))


def refuse_lake_tables(folder: str, parts: Sequence[File], log_files: Iterable[str]) -> None:
    """Raise if any of a folder's Parquet `parts` is a table's. `log_files` are those below the folder."""
    logs = filter(None, map(_LOG_FILE.fullmatch, log_files))
    inside = {log[1]: _DELTA if log[2] else _ICEBERG for log in logs}
    tables = [
        (f"{folder}/{start}".rstrip("/"), kind)
        for start, kind in sorted(inside.items())
        if any(part.path.startswith(start) for part in parts)
    ]
    for root, kind in tables or chain(_tables_around(folder), _hudi_tables_below(folder, parts)):
        raise InputError(
            f"{root} is {kind} table, whose Parquet files also hold its deleted rows. Write its current rows "
            "to plain Parquet, with Spark, DuckDB or the table's own library, and index that"
        )


def _hudi_tables_below(folder: str, parts: Sequence[File]) -> Iterator[tuple[str, str]]:
    """A walk passes over Hudi's hidden log, so look for it in each subfolder that is no partition."""
    subfolders = {each for part in parts for each in PurePosixPath(part.path).parents if each.name}
    for root in sorted(f"{folder}/{each}" for each in subfolders if "=" not in each.name):
        with suppress(OSError):
            if open_tree(f"{root}/.hoodie").is_folder():
                yield root, _HUDI


def _tables_around(folder: str) -> Iterator[tuple[str, str]]:
    """The folder may be a table's partition, or the `data` of an Iceberg table. Hudi's log is hidden."""
    root = _PARTITIONS.sub("", folder)
    for log, kind in ("_delta_log", _DELTA), (".hoodie", _HUDI):
        with suppress(OSError):
            if open_tree(f"{root}/{log}").is_folder():
                yield root, kind
    if root.endswith("/data"):
        root = root.removesuffix("/data")
        with suppress(OSError):
            files = open_tree(f"{root}/metadata").walk(lambda _: False)
            if any(is_log_file(f"metadata/{file.path}") for file in files):
                yield root, _ICEBERG
