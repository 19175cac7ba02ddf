"""An index can be older than its source. Deleting the copies of a keeper that has gone would leave none."""

from collections.abc import Iterable
from itertools import accumulate

from twindex.errors import TwindexError
from twindex.locations import is_s3
from twindex.sources import ImageSource, open_source
from twindex.sources.keys import name_of


def missing_keys(location: str, keys: list[str]) -> list[str]:
    """Those whose file or archive a local source lacks. S3 is not asked, as each key would cost a request."""
    if not keys or is_s3(location):
        return []
    try:
        source = open_source(location)
    except (TwindexError, OSError):
        return keys
    if not isinstance(source, ImageSource):
        return []
    return [key for key in keys if not any(map(source.has_file, _holders(key)))]


def _holders(key: str) -> Iterable[str]:
    """The item's own path, and then each that could be its archive."""
    return reversed(list(accumulate(name_of(key).split("/"), "{}/{}".format)))
