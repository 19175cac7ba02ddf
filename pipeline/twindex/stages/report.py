"""What a build did."""

from dataclasses import asdict, dataclass, field
from typing import Any

from twindex.cluster.tracking import StageReport
from twindex.errors import TwindexError
from twindex.sources.listing import Problem
from twindex.store.manifest import Manifest


@dataclass(frozen=True)
class Report:
    version: int  # the current one, after this run; 0 if a dry run found no index
    items: int
    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    extracted: int = 0  # items that were described, or read from a feature file, in this run
    resumed: int = 0  # items whose features came from an unfinished run
    skipped: list[Problem] = field(default_factory=list)
    unmatched_labels: int = 0  # rows of the label file that name no item
    recall: float | None = None
    dry_run: bool = False
    published: bool = False
    trained: bool = False
    stages: dict[str, StageReport] = field(default_factory=dict)

    @classmethod
    def of(cls, old: Manifest | None, stages: dict[str, StageReport]) -> "Report":
        """The report of a run that has done nothing to that version."""
        return (
            cls(old.version, old.items, recall=old.recall, stages=stages) if old else cls(0, 0, stages=stages)
        )

    def to_dict(self) -> dict[str, Any]:
        """The form that `--json` prints."""
        return asdict(self) | {"skipped": [problem._asdict() for problem in self.skipped]}


class UnreadableError(TwindexError):
    """Over a quarter of the source could not be read. The rest was indexed, as `report` tells."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


@dataclass(frozen=True)
class Compaction:
    """What `twindex compact` did."""

    version: int  # the current one, afterwards
    items: int
    segments: int
    dropped: int  # deleted rows that the current version no longer stores
    published: bool  # False if there was nothing to do
    trained: bool  # whether the model is new: it held a deleted item's vector, or recall had fallen
