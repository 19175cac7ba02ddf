"""A file outside the index, on disk or in S3, which a worker may write. It appears whole or not at all."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from twindex.errors import ClusterError, InputError
from twindex.locations import is_s3, split_s3

Write = Callable[[BinaryIO], None]


@dataclass(frozen=True)
class LocalOutput:
    """Workers write drafts into a hidden folder beside the file, and the driver renames one."""

    location: str
    drafts: Path

    @property
    def scratch(self) -> str:
        """A place beside the file for whatever else the workers must share."""
        return str(self.drafts / "scratch")

    def check_visible(self) -> None:
        if not self.drafts.is_dir():
            raise ClusterError(
                f"a worker cannot see the folder {self.drafts.parent}. Mount it at that path on every "
                "worker, or write to S3"
            )

    def write(self, write: Write) -> str:
        """Returns what `publish` takes. A task that runs twice makes two drafts."""
        draft = self.drafts / secrets.token_hex(8)
        with _writing(self.location), draft.open("x+b") as file:
            with suppress(FileNotFoundError):  # a private file stays private
                shutil.copymode(self.location, draft)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        return draft.name

    def publish(self, draft: str) -> None:
        with _writing(self.location):
            (self.drafts / draft).replace(os.path.realpath(self.location))


@dataclass(frozen=True)
class BucketOutput:
    """A worker writes to its own disk and uploads that, so that a failed upload can be tried again."""

    location: str
    scratch: str  # as in `LocalOutput`

    def check_visible(self) -> None:
        with _writing(self.location):
            _exists_in_bucket(self.location)

    def write(self, write: Write) -> str:
        from twindex.s3 import as_os_errors, connect

        folder, _, name = self.location.rpartition("/")
        with _writing(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            write(file)
            with _writing(self.location), as_os_errors():
                connect(folder).upload(name, file)
        return name

    def publish(self, draft: str) -> None:
        """The upload has done that."""


Output = LocalOutput | BucketOutput


def check_output(location: str) -> bool:
    """Refuse an absolute path or URL that cannot be written. Returns whether a file is there already."""
    with _writing(location):
        return _check_bucket(location) if is_s3(location) else _check_local(location)


@contextmanager
def preparing(location: str, overwrite: bool) -> Iterator[Output]:
    """Check the location before any work, and remove the drafts after it. A link is written through."""
    if check_output(location) and not overwrite:
        raise InputError(f"{location} exists; choose another name, or add --overwrite")
    if is_s3(location):
        yield BucketOutput(location, f"{location.rpartition('/')[0]}/{_hidden_name()}")
        return
    with _writing(location):
        (drafts := Path(os.path.realpath(location)).with_name(_hidden_name())).mkdir()
    try:
        yield LocalOutput(location, drafts)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def write_output(location: str, overwrite: bool, write: Write) -> None:
    """Write the file in this process. If that fails or is interrupted, what was there stays as it was."""
    with preparing(location, overwrite) as output:
        output.publish(output.write(write))


def cannot_write(location: str, problem: object) -> InputError:
    return InputError(f"cannot write {location}: {problem}; choose another name or place")


def _check_local(location: str) -> bool:
    folder = Path(os.path.realpath(location)).parent
    try:
        mode = Path(location).stat().st_mode
    except FileNotFoundError:
        mode = None
    if mode is None and not folder.is_dir():
        raise cannot_write(location, f"there is no folder {folder}")
    if mode is not None and not stat.S_ISREG(mode):
        raise cannot_write(location, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    if mode is not None and not os.access(location, os.W_OK):
        raise cannot_write(location, "it is read-only")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise cannot_write(location, f"the folder {folder} is read-only")
    return mode is not None


def _check_bucket(url: str) -> bool:
    """Only writing an object shows that the bucket is there, and that the credentials allow it."""
    from twindex.s3 import as_os_errors, connect

    if not split_s3(url)[1]:
        raise InputError(f"{url} is a bucket; name a file in it")
    store, trial = connect(url.rpartition("/")[0]), _hidden_name()
    with as_os_errors():
        store.put(trial, b"")
    with suppress(OSError), as_os_errors():
        store.delete(trial)
    return _exists_in_bucket(url)


def _exists_in_bucket(url: str) -> bool:
    from twindex.s3 import as_os_errors, connect

    folder, _, name = url.rpartition("/")
    with suppress(FileNotFoundError), as_os_errors():
        return bool(connect(folder).head(name))
    return False


def _hidden_name() -> str:
    return f".twindex-{secrets.token_hex(8)}.tmp"


@contextmanager
def _writing(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(location, error.strerror or error) from None
