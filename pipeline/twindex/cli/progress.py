"""Progress on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from twindex.cli.text import tell
from twindex.progress import Progress

_LINE_SECONDS = 15
_TITLES = {
    "scan": "Listing the source",
    "start": "Starting workers",
    "download": "Downloading weights, kB",
    "vocabulary": "Fitting the descriptor",
    "labelling": "Matching labels",
    "metadata": "Matching metadata",
    "compare": "Comparing keys",
    "fingerprint": "Comparing content",
    "plan": "Planning",
    "extract": "Extracting features",
    "segments": "Updating segments",
    "compact": "Compacting segments",
    "sample": "Drawing samples",
    "reduce": "Fitting PCA",
    "network": "Training the table",
    "fitness": "Training the hasher",
    "encode": "Encoding",
    "table": "Building IVF lists",
    "calibrate": "Measuring recall",
    "publish": "Publishing",
    "export": "Exporting",
    "neighbours": "Finding true neighbours",
    "labels": "Judging by label",
    "read": "Reading pictures",
    "search": "Searching",
    "write": "Writing the file",
    "screen": "Matching thumbnails",
    "confirm": "Comparing pictures",
    "thumbnails": "Making thumbnails",
    "verify": "Checking files",
}


class Lines(Progress):
    def __init__(self) -> None:
        self._totals: dict[str, int] = {}  # of the stages on show; 0 where there is none

    def extend(self, name: str, amount: int) -> None:
        self._totals[name] += amount

    def say(self, message: str) -> None:
        tell(message)

    def warn(self, message: str) -> None:
        tell(message)

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        title, start = _TITLES.get(name, name), time.monotonic()
        done, told = 0, start
        self._totals[name] = total or 0

        def advance(amount: int) -> None:
            nonlocal done, told
            done += amount
            if time.monotonic() - told > _LINE_SECONDS and done < self._totals[name]:
                told = time.monotonic()
                tell(f"{title}: {done:,} of {self._totals[name]:,}")

        tell(title + (f": 0 of {total:,}" if total else ""))
        yield advance
        if time.monotonic() - start >= 1:
            tell(f"{title}: done in {time.monotonic() - start:.1f} s")


class Bars(Lines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description:<24}"),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, markup=False, highlight=False, emoji=False),
            redirect_stdout=False,
            transient=True,
        )

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        bars, title, start, done = self._bars, _TITLES.get(name, name), time.monotonic(), 0
        self._totals[name] = total or 0
        task = bars.add_task(title, total=total, count=f"0/{total:,}" if total else "")

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            if total := self._totals[name]:
                bars.update(task, completed=done, total=total, count=f"{done:,}/{total:,}")

        bars.start()
        try:
            yield advance
        finally:
            bars.refresh()
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
        tell(f"{title:<24} {time.monotonic() - start:6.1f} s")


def progress_display() -> Progress:
    return Bars() if sys.stderr.isatty() else Lines()
