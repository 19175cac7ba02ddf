"""A writer's hold on an index: a folder of its own, and a lease that keeps `gc` away from it."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from twindex.errors import ClusterError, DamageError, StoreError
from twindex.store import documents, versions
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.records import Record
from twindex.store.verify import check_sizes

LEASE_SECONDS = 900
_RENEW_SECONDS = 60


class Lease(Record):
    run: str
    reads: int  # the version that the run builds on
    expires: float  # seconds since 1970


@dataclass(frozen=True)
class Run:
    """Names what one run writes. No two runs share a file, so neither can spoil the other's."""

    files: Files
    name: str

    def data(self, group: str) -> str:
        return f"data/{self.name}/{group}"

    def work(self, name: str) -> str:
        """A path for something that no version will need."""
        return f"work/{self.name}/{name}"

    @property
    def lease_path(self) -> str:
        return f"leases/{self.name}.json"

    def check_visible(self) -> None:
        """On a worker: fail unless the index here is the very one that the driver writes."""
        check_visible(self.files, self.lease_path)

    def publish(self, manifest: Manifest) -> None:
        """Check that all files are there, sync those of this run, and make them a version."""
        check_sizes(self.files, manifest)
        groups = [group for group in manifest.groups() if group.path.startswith(self.data(""))]
        own = {path for group in groups for path in group.paths()}
        self.files.sync(own)
        versions.publish(self.files, manifest)
        with suppress(StoreError):
            self.discard(keep=own)

    def drop_partials(self) -> None:
        """Delete what workers were writing when they were ended. Finished shards stay, for the next run."""
        with suppress(StoreError):
            self.files.delete_partial_files([self.work(""), self.data("")])

    def discard(self, keep: frozenset[str] | set[str] = frozenset()) -> None:
        """Delete what this run wrote."""
        self.files.delete(path for path in self._written() if path not in keep)

    def _written(self) -> list[str]:
        return [entry.path for folder in (self.work(""), self.data("")) for entry in self.files.walk(folder)]


def check_visible(files: Files, path: str) -> None:
    """On a worker: fail unless the index here has a file that the driver knows it to have."""
    try:
        files.size(path)
    except FileNotFoundError:
        raise ClusterError(
            f"a worker cannot see the index at {files.location}. Mount it at that path "
            "on every worker, or keep it in S3"
        ) from None


@contextmanager
def start_run(files: Files, reads: int) -> Iterator[Run]:
    """Hold a lease, and keep renewing it. That of a killed run expires by itself."""
    run = Run(files, f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}")
    ended = threading.Event()

    def renew() -> None:
        lease = Lease(run=run.name, reads=reads, expires=time.time() + LEASE_SECONDS)
        files.replace(run.lease_path, documents.dump(lease))

    def keep_renewing() -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(StoreError):
                renew()

    existed = files.exists()
    versions.claim(files)
    renew()
    thread = threading.Thread(target=keep_renewing, name="twindex-lease", daemon=True)
    thread.start()
    try:
        yield run
    finally:
        ended.set()
        thread.join()
        with suppress(StoreError):
            files.delete([run.lease_path])
            versions.unclaim_if_unused(files, remove_place=not existed)


def live_leases(files: Files) -> list[Lease]:
    leases = []
    for path, _, modified in files.walk("leases"):
        if path.endswith(".json"):
            try:
                with suppress(FileNotFoundError):
                    leases.append(documents.load(files, path, Lease))
            except DamageError:  # its name and its time still tell whose it is, and for how long
                run = path.removeprefix("leases/").removesuffix(".json")
                leases.append(Lease(run=run, reads=0, expires=modified + LEASE_SECONDS))
    return [lease for lease in leases if lease.expires > time.time()]
