"""The Python interface. `twindex` exports these names."""

from twindex.api.building import build
from twindex.api.indexes import gc, info, open, rollback, verify, versions

__all__ = ["build", "gc", "info", "open", "rollback", "verify", "versions"]
