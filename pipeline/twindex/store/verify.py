"""Checking an index's files against its manifests."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from twindex.errors import DamageError
from twindex.locations import MARKER
from twindex.progress import Progress
from twindex.store import documents, versions
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.records import ArrayGroup, FileSum, FileSums, damage, read_checked, wrong_size

_READERS = 4


@dataclass(frozen=True)
class DamagedFile:
    path: str
    problem: str
    versions: list[int]  # that need the file


@dataclass(frozen=True)
class Verification:
    files: int
    bytes: int
    current: int  # version
    whole: list[int]  # versions
    faults: list[DamagedFile]


def verify(files: Files, progress: Progress) -> Verification:
    """Read every byte of every version that `gc` has not given up."""
    faults = []
    try:
        newest = versions.require_newest(files)
        documents.load(files, MARKER, versions.Marker)
    except (DamageError, FileNotFoundError) as error:
        newest = max(versions.numbers(files), default=0)
        faults.append(
            DamagedFile(MARKER, error.problem if isinstance(error, DamageError) else "is missing", [])
        )

    gone = versions.collected(files)
    users: dict[tuple[str, FileSum], list[int]] = {}
    for number in sorted(set(range(1, newest + 1)) - gone):
        try:
            manifest = versions.load(files, number)
        except DamageError as error:
            faults.append(DamagedFile(versions.manifest_path(number), error.problem, [number]))
            continue
        for group in manifest.groups():
            try:
                sums = file_sums(files, group)
            except DamageError:  # the list of checksums is then the one file that can be checked, and fails
                sums = group.listed_sums()
            for file in sums.items():
                users.setdefault(file, []).append(number)

    size = sum(expected.size for _, expected in users)
    with progress.stage("verify", len(users)) as advance, ThreadPoolExecutor(_READERS) as pool:
        problems = pool.map(lambda file: _problem(files, *file), users)
        for ((path, _), numbers), problem in zip(users.items(), problems, strict=True):
            advance(1)
            # A gc beside this may have given up more versions since.
            if problem and not (gone := versions.collected(files)).issuperset(numbers):
                faults.append(DamagedFile(path, problem, numbers))
    broken = {number for fault in faults for number in fault.versions}
    whole = [number for number in range(1, newest + 1) if number not in gone | broken]
    return Verification(len(users), size, newest, whole, faults)


def check_sizes(files: Files, manifest: Manifest) -> None:
    """The quick check: raise for the first file that is missing or has another size."""

    def check(group: ArrayGroup) -> None:
        found = {entry.path: entry.size for entry in files.walk(group.path)}
        for path, (size, _) in file_sums(files, group).items():
            if path != group.checksums_path and found.get(path) != size:
                raise damage(files, path, wrong_size(found[path], size) if path in found else "is missing")

    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(check, manifest.groups()))


def file_sums(files: Files, group: ArrayGroup) -> FileSums:
    """The size and checksum that each file of a group should have."""
    sums = group.listed_sums()
    if group.checksums:
        listed = json.loads(read_checked(files, group.checksums_path, group.checksums))
        sums |= {path: FileSum(*each) for path, each in listed.items()}
    return sums


def _problem(files: Files, path: str, expected: FileSum) -> str | None:
    try:
        read_checked(files, path, expected)
    except DamageError as error:
        return error.problem
    return None
