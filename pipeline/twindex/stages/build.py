"""What all the stages of one run share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from twindex.cluster.executor import Executor
from twindex.errors import ClusterError
from twindex.numerics.tasks import Pending
from twindex.settings.method import MethodSettings
from twindex.sources.combined import SourceSet
from twindex.store.files import Files
from twindex.store.manifest import Manifest, RawSegment
from twindex.store.runs import Run

if TYPE_CHECKING:
    import pyarrow as pa

    from twindex.descriptors.mobilenet import MobileNet


@dataclass(frozen=True)
class Build:
    """One run on one index. It stays on the driver."""

    executor: Executor
    files: Files
    old: Manifest | None  # the version that the run starts from
    settings: MethodSettings
    labels_stamp: int = 0  # of the label and metadata files, from before they were read
    label_groups: set[str] | None = None  # see `sources.labels.probe_groups`; None without a label file
    allow_removals: bool = False
    pretrained: "MobileNet | None" = None  # if the run needs it, and the index does not hold it yet
    upgrade: bool = False  # see `stages.upgrade`
    metadata_groups: set[str] | None = None  # like `label_groups`, for the metadata file
    writer: Run | None = None  # None in a dry run, which writes nothing

    @property
    def run(self) -> Run:
        assert self.writer, "a dry run ends before anything is written"
        return self.writer

    @property
    def old_segments(self) -> list[RawSegment]:
        return list(self.old.segments) if self.old else []

    @property
    def old_settings(self) -> MethodSettings | None:
        return MethodSettings.checked(**self.old.settings) if self.old else None

    def say(self, message: str) -> None:
        self.executor.progress.say(message)

    def submit_once(
        self, name: str, function: Callable[..., "pa.Table"], *arguments: Any, weight: int = 0
    ) -> Pending:
        """Add a task that reads something which can change, such as a folder, and returns a table.

        Dask runs a task again when its result is lost with a worker. A second look at the source could
        disagree with what other tasks made of the first, so the table is saved in the run's work folder,
        under `name`, and a second run of the task returns the saved one.
        """
        from twindex.stages.partitions import saved_table

        return self.executor.submit(name, saved_table, self.writer, name, function, *arguments, weight=weight)


@dataclass(frozen=True)
class SharedSource:
    """The sources as workers get them, with a way to tell a worker that lacks one from deleted files."""

    source: SourceSet
    known_files: list[list[str]]  # for each source, a few paths that it was seen to have

    def check_visible(self, numbers: Iterable[int] | None = None) -> None:
        """Raise unless this process sees the sources with those numbers; by default, all."""
        for number in range(len(self.known_files)) if numbers is None else numbers:
            source, known = self.source.members[number].source, self.known_files[number]
            if known and not any(map(source.has_file, known)):
                raise ClusterError(
                    f"a worker cannot see the source at {source.location}. Check that it is still "
                    "mounted, and at that path on every worker"
                )


@dataclass(frozen=True)
class Segments:
    """The segments of the next version, in order."""

    records: list[RawSegment]  # for the driver, which cuts the later stages into tasks by their sizes
    pending: Pending  # the same list as the result of a task, on which those tasks depend

    @classmethod
    def of(cls, pending: Pending, executor: Executor) -> "Segments":
        """Wait for the task that gives the list."""
        return cls(executor.result(pending), pending)

    @property
    def items(self) -> int:
        return sum(segment.live_rows for segment in self.records)
