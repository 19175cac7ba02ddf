"""obstore's S3 store, with retries around whole requests and time limits that suit their size."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from typing import IO, TYPE_CHECKING, Any, Self

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from twindex.s3.failures import is_transient
from twindex.s3.retries import Retrier

if TYPE_CHECKING:
    from obstore import Attributes, Bytes, ObjectMeta, PutResult

TIMEOUT_SECONDS = 30.0
"""How long the server may stay silent. A put gets at least this long for each MiB."""

_PART_BYTES, _MOST_PARTS = 8 << 20, 9000  # S3 allows 10,000 parts


@dataclass(frozen=True)
class Download:
    """The parts of obstore's `GetResult` that twindex uses, with the whole body already received."""

    body: "Bytes"
    meta: "ObjectMeta"
    attributes: "Attributes"

    def bytes(self) -> "Bytes":
        return self.body


@dataclass(frozen=True)
class ListPages:
    """A listing that is fetched as it is iterated, like obstore's `ListStream`."""

    pages: Iterator[Sequence["ObjectMeta"]]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Sequence["ObjectMeta"]:
        return next(self.pages)

    def collect(self) -> list["ObjectMeta"]:
        return [entry for page in self.pages for entry in page]


class RetryingStore(S3Store):
    """The methods below retry transient failures, and then raise obstore's error. Others try only once."""

    _retrier: Retrier
    _store_with_timeout: Callable[[float], S3Store]

    @classmethod
    def open(cls, client_options: dict[str, Any], **arguments: Any) -> Self:
        """Takes the arguments of `S3Store`."""

        def with_timeout(seconds: float) -> dict[str, Any]:
            # `timeout` covers a whole transfer, however well it is going; `read_timeout` only a silence.
            limits = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=seconds)}
            return {
                **arguments,
                "client_options": limits | client_options,
                "retry_config": {"max_retries": 0},
            }

        store = cls(**with_timeout(TIMEOUT_SECONDS))
        store._retrier = Retrier()
        store._store_with_timeout = cache(lambda seconds: S3Store(**with_timeout(seconds)))
        return store

    def head(self, path: str) -> "ObjectMeta":
        return self._retrier.send(partial(obstore.head, self, path))

    def get(self, path: str, *, options: Any = None) -> Download:  # type: ignore[override]
        def download() -> Download:
            result = obstore.get(self, path, options=options)
            return Download(meta=result.meta, attributes=result.attributes, body=result.bytes())

        return self._retrier.send(download)

    def get_ranges(self, path: str, **ranges: Any) -> list["Bytes"]:
        return self._retrier.send(partial(obstore.get_ranges, self, path, **ranges))

    def put(self, path: str, file: bytes, **options: Any) -> "PutResult":  # type: ignore[override]
        """Write an object over any that exists."""
        return self._retrier.send(partial(self._put_once, path, file, **options))

    def create(self, path: str, data: bytes, **options: Any) -> bool:
        """Write an object unless it exists. Returns whether it was written."""
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            try:
                self._put_once(path, data, mode="create", **options)
            except AlreadyExistsError as error:
                if is_transient(error):  # obstore raises this for a 409 too
                    raise
                return False
            return True

        # An earlier attempt may have arrived although its answer did not.
        return self._retrier.send(attempt) or (attempts > 1 and bytes(self.get(path).body) == data)

    def upload(self, path: str, file: IO[bytes]) -> None:
        """Write a whole file over any object that exists, in parts if it is large."""
        part_bytes = max(_PART_BYTES, file.seek(0, io.SEEK_END) // _MOST_PARTS)
        store = self._store_with_timeout((part_bytes >> 20) * TIMEOUT_SECONDS)

        def attempt() -> None:
            file.seek(0)
            obstore.put(store, path, file, chunk_size=part_bytes, max_concurrency=4)

        self._retrier.send(attempt)

    def _put_once(self, path: str, data: bytes, **options: Any) -> "PutResult":
        # The server is silent during an upload, so the limit grows with the size. Each limit needs a client
        # of its own, hence the powers of two.
        factor = 2 ** (len(data) >> 20).bit_length()
        store = self if factor == 1 else self._store_with_timeout(factor * TIMEOUT_SECONDS)
        return obstore.put(store, path, data, use_multipart=False, **options)

    def delete(self, paths: str | Sequence[str]) -> None:
        paths = [paths] if isinstance(paths, str) else paths
        for start in range(0, len(paths), 1000):  # the most that one request takes
            self._retrier.send(partial(obstore.delete, self, paths[start : start + 1000]))

    def list_with_delimiter(self, prefix: str | None = None, **options: Any) -> Any:
        return self._retrier.send(partial(obstore.list_with_delimiter, self, prefix, **options))

    def list(  # type: ignore[override]
        self, prefix: str | None = None, *, offset: str | None = None, chunk_size: int = 50
    ) -> ListPages:
        """The objects below a folder whose paths sort after `offset`, in pages of up to `chunk_size`."""
        return ListPages(self._pages(prefix, offset, chunk_size))

    def _pages(self, prefix: str | None, offset: str | None, size: int) -> Iterator[Sequence["ObjectMeta"]]:
        """A failure ends obstore's stream, so a new one starts after the last path that was given."""
        stream = obstore.list(self, prefix, offset=offset, chunk_size=size)
        last, in_order, resumed = offset or "", True, False

        def next_page() -> Sequence["ObjectMeta"] | None:
            nonlocal stream, resumed
            try:
                return next(stream, None)
            except BaseError as error:
                if is_transient(error) and not in_order:  # as in S3 Express
                    raise BaseError("the listing broke off, and this server cannot resume one") from None
                stream = obstore.list(self, prefix, offset=last or None, chunk_size=size)
                resumed = bool(last)
                raise

        while (page := self._retrier.send(next_page)) is not None:
            # The empty object that marks a folder `a/` is listed as `a`: out of order, and so perhaps twice.
            if resumed:
                page = [entry for entry in page if entry["size"] or entry["path"] > last]
            for entry in page:
                in_order = in_order and (entry["path"] >= last or not entry["size"])
                last = max(last, entry["path"])
            if page:
                yield page
