"""Checking an index's files against its manifests."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from twindex.errors import DamageError
from twindex.locations import MARKER
from twindex.progress import Progress
from twindex.store import documents, versions
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.records import FileSum, damage

_READERS = 4


@dataclass(frozen=True)
class Fault:
    path: str
    problem: str
    versions: list[int]  # that need the file


@dataclass(frozen=True)
class Verification:
    files: int
    bytes: int
    current: int  # version
    whole: list[int]  # versions
    faults: list[Fault]


def verify(files: Files, progress: Progress) -> Verification:
    """Read every byte of every version that `gc` has not given up."""
    faults = []
    try:
        newest = versions.require_newest(files)
        documents.load(files, MARKER, versions.Marker)
    except (DamageError, FileNotFoundError) as error:
        newest = max(versions.numbers(files), default=0)
        faults.append(Fault(MARKER, error.problem if isinstance(error, DamageError) else "is missing", []))

    gone = versions.collected(files)
    users: dict[tuple[str, FileSum], list[int]] = {}
    for number in sorted(set(range(1, newest + 1)) - gone):
        try:
            manifest = versions.load(files, number)
        except DamageError as error:
            faults.append(Fault(versions.manifest_path(number), error.problem, [number]))
            continue
        for file in manifest.files():
            users.setdefault(file, []).append(number)

    size = sum(expected.size for _, expected in users)
    with progress.stage("verify", len(users)) as advance, ThreadPoolExecutor(_READERS) as pool:
        problems = pool.map(lambda file: _problem(files, *file), users)
        for ((path, _), numbers), problem in zip(users.items(), problems, strict=True):
            advance(1)
            # A gc beside this may have given up more versions since.
            if problem and not (gone := versions.collected(files)).issuperset(numbers):
                faults.append(Fault(path, problem, numbers))
    broken = {number for fault in faults for number in fault.versions}
    whole = [number for number in range(1, newest + 1) if number not in gone | broken]
    return Verification(len(users), size, newest, whole, faults)


def check_sizes(files: Files, manifest: Manifest) -> None:
    """The quick check: raise for the first file that is missing or has another size."""
    for path, problem in _wrong_sizes(files, manifest):
        raise damage(files, path, problem)


def _wrong_sizes(files: Files, manifest: Manifest) -> Iterator[tuple[str, str]]:
    expected = dict(manifest.files())
    runs = {path.split("/")[1] for path in expected}
    found = {entry.path: entry.size for run in runs for entry in files.walk(f"data/{run}")}
    for path, (size, _) in expected.items():
        if path not in found:
            yield path, "is missing"
        elif found[path] != size:
            yield path, f"has {found[path]:,} bytes in place of {size:,}"


def _problem(files: Files, path: str, expected: FileSum) -> str | None:
    try:
        found = FileSum.of(files.read(path))
    except FileNotFoundError:
        return "is missing"
    if found.size != expected.size:
        return f"has {found.size:,} bytes in place of {expected.size:,}"
    return None if found == expected else "fails its checksum"
