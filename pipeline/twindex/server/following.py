"""Holding the current version of an index open, and changing to the next when it is published.

The server takes no lease, so `gc` may remove a version under a request. That request is then run again on the
version that replaced it.
"""

import asyncio
import gc
import threading
from collections.abc import Callable
from datetime import datetime
from time import monotonic
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakSet

from twindex.errors import StoreError, TwindexError
from twindex.images import Decode
from twindex.locations import Location
from twindex.search.index import Index
from twindex.search.snapshot import Snapshot
from twindex.server.responses import printable
from twindex.server.warming import Loader, try_searches
from twindex.store import versions
from twindex.store.backends import open_files
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.verify import check_sizes

T = TypeVar("T")
_Identity = tuple[int, datetime]

POLL_SECONDS = 1.0
LOADING_SECONDS = 3.0  # the longest that a change waits for the `Loader`; then only searches by key do
RETRY_SECONDS = 4.0  # before a version that could not be opened is tried again
FAILING_SECONDS = 60.0  # for which health tells of a request that could not read the index


class NotInMemory(Exception):
    """Work on the event loop needs something from the store, which could take long."""


class _Failure(NamedTuple):
    """A version could not be opened or read, which is remembered `until` a time of `monotonic`."""

    identity: _Identity
    until: float
    problem: str = ""

    def holds_for(self, identity: _Identity) -> bool:
        return self.identity == identity and monotonic() < self.until


class Follower:
    """`index` is the newest version that could be opened.

    Threads may share it. It raises if there is nothing to open at the start. `decoder` decodes the pictures
    that are queries, and `tell` gets a line for each change.
    """

    def __init__(
        self, location: Location, cache_bytes: int, decoder: Decode, tell: Callable[[str], None]
    ) -> None:
        self._files = cast(Files, _NotOnTheLoop(open_files(location)))
        self._cache_bytes, self._decoder, self._tell = cache_bytes, decoder, tell
        self._changing, self._stopped = threading.Lock(), threading.Event()
        self._open_failure: _Failure | None = None
        self._read_failure: _Failure | None = None
        self._in_memory: WeakSet[Snapshot] = WeakSet()
        self.loader: Loader  # that of `index`
        self._why_stale: str | None = None
        self.index = self._open(versions.resolve(self._files), None)

    def apply(self, work: Callable[[Index], T]) -> T:
        """`work` on the current version, or on a newer one if the store no longer has that."""
        while True:
            index = self.index
            try:
                return work(index)
            except StoreError as error:
                self.refresh(index)
                if self.index is index:
                    self._note_read_failure(index, error)
                    raise

    def health(self) -> tuple[str, str | None]:
        """The status, as `schemas.Health` describes it, and the problem if there is one."""
        if why_failing := self._why_failing():
            return "failing", ". ".join(filter(None, [why_failing, self._why_stale]))
        return ("stale", why_stale) if (why_stale := self._why_stale) else ("ok", None)

    def follow(self) -> None:
        """Look for a new version, until `stop` is called."""
        while not self._stopped.wait(POLL_SECONDS):
            if len(self._in_memory) > 1:
                gc.collect()  # an exception that a request met can hold an old version in a cycle
            self.refresh(self.index)

    def stop(self) -> None:
        self._stopped.set()
        self.loader.cancel()

    def refresh(self, known: Index) -> None:
        """Change to the newest version, unless another thread has replaced `known` meanwhile."""
        with self._changing:
            if self.index is not known:
                return
            try:
                self._change()
            except Exception as error:  # whatever is wrong with the next version, this one can go on
                reason = str(error) if isinstance(error, TwindexError | OSError) else repr(error)
                problem = printable(f"cannot open the newest version, so {known.version} is served: {reason}")
                if problem != self._why_stale:
                    self._tell(f"Warning: {problem}")
                self._why_stale = problem

    def _note_read_failure(self, index: Index, error: StoreError) -> None:
        problem = printable(f"cannot read version {index.version}: {error}")
        if not self._why_failing():
            self._tell(f"Warning: {problem}")
        until = monotonic() + FAILING_SECONDS
        self._read_failure = _Failure(_identity(index.snapshot.manifest), until, problem)

    def _why_failing(self) -> str | None:
        failure, served = self._read_failure, _identity(self.index.snapshot.manifest)
        return failure.problem if failure and failure.holds_for(served) else None

    def _change(self) -> None:
        while (newest := _identity(manifest := self._newest())) != _identity(self.index.snapshot.manifest):
            if self._open_failure and self._open_failure.holds_for(newest):
                return
            try:
                self.index = self._open(manifest, self.index)
            except Exception:
                if _identity(self._newest()) == newest:  # otherwise gc may have removed this one already
                    self._open_failure = _Failure(newest, monotonic() + RETRY_SECONDS)
                    raise
            else:
                self._tell(f"Now serving version {manifest.version}")
                break
        self._why_stale = self._open_failure = None

    def _newest(self) -> Manifest:
        """As `versions.resolve`, with one request less to S3 where the index is there."""
        number = versions.newest(self._files) or versions.require_newest(self._files)
        return versions.load(self._files, number)

    def _open(self, manifest: Manifest, previous: Index | None) -> Index:
        check_sizes(self._files, manifest)
        index = Index(self._files, manifest, self._cache_bytes, previous=previous, decoder=self._decoder)
        self._in_memory.add(index.snapshot)
        try_searches(index)
        loader = Loader(index, self._cache_bytes)
        loader.start()
        loader.join(LOADING_SECONDS)
        if previous is None:
            loader.keys.result()
        elif loader.error:
            raise loader.error
        else:
            self.loader.cancel()
        self.loader = loader
        return index


def _identity(manifest: Manifest) -> _Identity:
    """The number alone would not do, as an index may be deleted and built again."""
    return manifest.version, manifest.created


class _NotOnTheLoop:
    """An index's `Files`, which raise `NotInMemory` when they are used from an event loop."""

    def __init__(self, files: Files) -> None:
        self._files, self.location = files, files.location

    def __getattr__(self, name: str) -> Any:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return getattr(self._files, name)
        raise NotInMemory
