"""JSON files that carry their own checksum, since no other file can hold it for them."""

import json
from typing import Any, TypeVar

from pydantic import ValidationError
from xxhash import xxh3_64_hexdigest

from twindex.errors import StoreError
from twindex.store.files import Files
from twindex.store.records import Record, damage

FORMAT = 2
_Record = TypeVar("_Record", bound=Record)


def dump(record: Record) -> bytes:
    return _sealed({"format": FORMAT, **record.model_dump(mode="json")})


def load(files: Files, path: str, kind: type[_Record]) -> _Record:
    """Raises `FileNotFoundError` if there is no such file."""
    data = files.read(path)
    try:
        fields = json.loads(data)
        fields.pop("checksum", None)
        stored_format = int(fields["format"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damage(files, path, "is not a document of twindex") from None
    if stored_format > FORMAT:
        raise StoreError(
            f"{files.location}/{path} has format {stored_format}, which is newer than the format {FORMAT} "
            "that this twindex reads. Upgrade twindex"
        )
    if _sealed(fields) != data:
        raise damage(files, path, "fails its checksum")
    try:
        return kind.model_validate(fields)
    except ValidationError:
        raise damage(files, path, "is not the kind of document that belongs there") from None


def _sealed(fields: dict[str, Any]) -> bytes:
    checksum = xxh3_64_hexdigest(_compact(fields))
    return _compact({**fields, "checksum": checksum})


def _compact(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()
