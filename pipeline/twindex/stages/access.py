"""A source as workers get it, with a way to tell a worker that lacks it from files that have gone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from twindex.errors import ClusterError, InputError
from twindex.numerics import Array
from twindex.sources import FeatureSource, Source
from twindex.sources.listing import UNKNOWN_STAMP, Listing

_WITNESSES = 16


@dataclass(frozen=True)
class Access:
    source: Source
    witnesses: list[Any]  # places from all over the listing
    stamp: int  # of a feature file, when it was listed

    @classmethod
    def to(cls, source: Source, listing: Listing) -> "Access":
        witnesses = list(listing.places[:: max(1, len(listing.keys) // _WITNESSES)])
        return cls(source, witnesses, listing.file_stamp)

    def check_visible(self) -> None:
        if not any(map(self.source.exists, self.witnesses)):
            raise ClusterError(
                f"a worker cannot see the source at {self.source.location}. Check that it is still "
                "mounted, and at that path on every worker"
            )

    def read_rows(self, rows: Any) -> Array:
        """Rows of a feature file. In a file that has changed, they may belong to other keys."""
        assert isinstance(self.source, FeatureSource)
        features = self.source.read(np.asarray(rows))
        if self.stamp != UNKNOWN_STAMP and self.source.stamp() != self.stamp:
            raise InputError(
                f"{self.source.location} changed while it was read; run again once it is complete"
            )
        return features
