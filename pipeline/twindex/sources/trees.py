"""A folder on disk and an S3 prefix, seen the same way: files to list and to open."""

from twindex.locations import is_s3
from twindex.sources.files import Fault, File, Tree, fault_of
from twindex.sources.folders import LocalTree

__all__ = ["Fault", "File", "Tree", "fault_of", "open_tree"]


def open_tree(root: str) -> Tree:
    if is_s3(root):
        from twindex.sources.bucket import BucketTree

        return BucketTree(root)
    return LocalTree(root)


def has_file(root: str, path: str) -> bool:
    """Whether this process can see a file at that path from `root`."""
    try:
        open_tree(root).file(path)
    except OSError:
        return False
    return True
