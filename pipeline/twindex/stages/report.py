"""What a build did."""

from dataclasses import asdict, dataclass
from typing import Any

from twindex.cluster.executor import StageReport
from twindex.errors import TwindexError
from twindex.sources.listing import Problem
from twindex.store.manifest import Changes, Manifest


@dataclass(frozen=True)
class Report:
    version: int  # the current one, after this run; 0 if a dry run found no index
    items: int
    added: int
    changed: int
    renamed: int
    removed: int
    extracted: int  # items that were described, or read from a feature file, in this run
    resumed: int  # items whose features came from an unfinished run
    skipped: list[Problem]
    unmatched_labels: int  # rows of the label file that name no item
    recall: float | None
    dry_run: bool
    published: bool
    trained: bool
    stages: dict[str, StageReport]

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


def unchanged_report(old: Manifest | None, stages: dict[str, StageReport]) -> Report:
    """The report of a run that has done nothing to that version."""
    return Report(
        version=old.version if old else 0,
        items=old.items if old else 0,
        **Changes().model_dump(),
        extracted=0,
        resumed=0,
        skipped=[],
        unmatched_labels=0,
        recall=old.recall if old else None,
        dry_run=False,
        published=False,
        trained=False,
        stages=stages,
    )
