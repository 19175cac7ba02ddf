"""The Python interface. `twindex` exports these names."""

from twindex.api.building import build, compact
from twindex.api.duplicates import duplicates
from twindex.api.evaluation import evaluate
from twindex.api.indexes import export, gc, info, open, rollback, verify, versions
from twindex.api.neighbours import neighbours

__all__ = [
    "build",
    "compact",
    "duplicates",
    "evaluate",
    "export",
    "gc",
    "info",
    "neighbours",
    "open",
    "rollback",
    "verify",
    "versions",
]
