"""A file outside the index, on disk or in S3, which a worker may write. It appears whole or not at all."""

import os
import secrets
import shutil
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
            write(file)
            file.flush()
            os.fsync(file.fileno())
        return draft.name

    def publish(self, draft: str) -> None:
        with _writing(self.location):
            (self.drafts / draft).replace(self.location)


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


@contextmanager
def preparing(location: str, overwrite: bool) -> Iterator[Output]:
    """Refuse an absolute path or URL that cannot be written, before any work. Drafts go at the end."""
    hidden = f".twindex-{secrets.token_hex(8)}.tmp"
    if is_s3(location) and not split_s3(location)[1]:
        raise InputError(f"{location} is a bucket; name a file in it")
    with _writing(location):
        if not is_s3(location) and Path(location).is_dir():
            raise InputError(f"{location} is a folder; choose another name")
        if not overwrite and (_exists_in_bucket(location) if is_s3(location) else Path(location).exists()):
            raise InputError(f"{location} exists; choose another name, or add --overwrite")
        if is_s3(location):
            _try_bucket(location.rpartition("/")[0], hidden)
        else:
            (drafts := Path(location).with_name(hidden)).mkdir()
    if is_s3(location):
        yield BucketOutput(location, f"{location.rpartition('/')[0]}/{hidden}")
        return
    try:
        yield LocalOutput(location, drafts)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _exists_in_bucket(url: str) -> bool:
    from twindex.s3 import as_os_errors, connect

    folder, _, name = url.rpartition("/")
    with suppress(FileNotFoundError), as_os_errors():
        return bool(connect(folder).head(name))
    return False


def _try_bucket(folder: str, name: str) -> None:
    """Only writing an object shows that the bucket is there, and that the credentials allow it."""
    from twindex.s3 import as_os_errors, connect

    with as_os_errors():
        connect(folder).put(name, b"")
    with suppress(OSError), as_os_errors():
        connect(folder).delete(name)


@contextmanager
def _writing(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {location}: {error.strerror or error}; choose another place"
        ) from None
