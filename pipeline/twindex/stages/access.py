"""A source as workers get it, with a way to tell a worker that lacks it from files that have gone."""

from dataclasses import dataclass
from typing import Any

from twindex.errors import ClusterError
from twindex.sources import Source

_WITNESSES = 16


@dataclass(frozen=True)
class Access:
    source: Source
    witnesses: list[Any]  # places from all over the listing

    @classmethod
    def to(cls, source: Source, places: Any) -> "Access":
        return cls(source, list(places[:: max(1, len(places) // _WITNESSES)]))

    def check_visible(self) -> None:
        if self.witnesses and not any(map(self.source.exists, self.witnesses)):
            raise ClusterError(
                f"a worker cannot see the source at {self.source.location}. Check that it is still "
                "mounted, and at that path on every worker"
            )
