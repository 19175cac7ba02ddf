"""Choosing between an index on disk and one in S3."""

from twindex.locations import Location, absolute, is_s3
from twindex.store.files import Files
from twindex.store.local import LocalFiles


def open_files(location: Location) -> Files:
    where = absolute(location)
    if is_s3(where):
        from twindex.store.bucket import BucketFiles

        return BucketFiles(where)
    return LocalFiles(where)
