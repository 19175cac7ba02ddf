"""What an evaluation finds. Measures at several depths are keyed by k."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Depth:
    """How searches for k neighbours compare with exact search."""

    k: int
    recall: float  # of the default IVF search
    error: float  # the standard error of that recall over the queries
    scanned: float  # list entries that a query reads, as a share of the items
    hamming_recall: float  # of ranking by the public codes


@dataclass(frozen=True)
class Balance:
    """The sizes of the IVF lists, in items."""

    count: int
    empty: int
    smallest: int
    median: float
    largest: int
    # How much longer a scan is than with equal lists, for queries that spread like the items. 1 is even.
    imbalance: float
    percentiles: list[int]  # 0 to 100


@dataclass(frozen=True)
class Curve:
    """Precision and recall within each Hamming radius from 0 to all bits, pooled over the queries."""

    precision: list[float | None]  # None where nothing lies within the radius
    recall: list[float]
    area: float
    chance: float  # the area for codes that tell nothing


@dataclass(frozen=True)
class Quality:
    """How well one ranking puts items of the query's label first."""

    precision: dict[int, float | None]  # None where no result had a label
    mean_average_precision: float | None  # None for a ranking that does not order the whole collection


@dataclass(frozen=True)
class ByLabel:
    items: int  # that have a label
    classes: int
    queries: int
    chance: float  # the precision of a random order
    hasher_saw_labels: bool  # a supervised hasher may have been trained on these very queries
    rankings: dict[str, Quality]  # distance, exact, hamming and surrogate
    curve: Curve


@dataclass(frozen=True)
class Evaluation:
    """With fewer than two items there is nothing to find, so `depths` is empty and `curve` is None."""

    index: str
    version: int
    items: int
    bits: int
    queries: int
    held_out: bool  # the queries are the sample that a build keeps out of IVF training and calibration
    depths: list[Depth]
    lists: Balance
    neighbours: int  # each query's nearest items, which are the relevant ones in `curve`
    curve: Curve | None
    labels: ByLabel | None  # None unless two items share a label

    @property
    def headline(self) -> Depth | None:
        """The depth of 10, which a build reports too; the greatest there is in a smaller index."""
        return next((depth for depth in reversed(self.depths) if depth.k <= 10), None)

    @property
    def recall(self) -> float | None:
        return self.headline.recall if self.headline else None

    @property
    def scanned(self) -> float | None:
        return self.headline.scanned if self.headline else None

    def to_dict(self) -> dict[str, Any]:
        """What `twindex evaluate --json` prints."""
        return {"recall": self.recall, "scanned": self.scanned, **asdict(self)}
