"""Sorting what a walk finds into images, archives, and files that are only counted."""

from contextlib import suppress

from twindex.images import SUFFIXES
from twindex.sources.archives import is_archive
from twindex.sources.features import is_feature_file
from twindex.sources.files import DANGLING, NAME_ONLY_STAMP, TOO_LONG, Entry, Fault, File, Tree, fault_of
from twindex.sources.kinds import HEAD_BYTES, is_image_head, is_image_name, left_out_suffix, suffix_of
from twindex.sources.listing import UNKNOWN_STAMP, stamp_of

_USUAL_SUFFIXES = (".jpg", ".JPG", ".jpeg", ".JPEG", ".png")


def has_image_suffix(path: str) -> bool:
    """A quicker `is_image_name`, for the files that make up nearly all of a source."""
    return path.endswith(_USUAL_SUFFIXES) or path[path.rfind(".") :].lower() in SUFFIXES


def may_hold_images(path: str) -> bool:
    """False if the name shows that the file is neither an image nor an archive."""
    return has_image_suffix(path) or (is_image_name(path) is None and not is_feature_file(path))


def counted_suffix(path: str) -> str | None:
    """The suffix under which to report a file that is not indexed, if it is worth reporting."""
    return suffix_of(path) if is_feature_file(path) else left_out_suffix(path)


def relevant(found: Entry | Fault) -> Entry | Fault | None:
    """What a walk found, unless it cannot affect the listing, as a side file cannot. No file is opened."""
    path = found.path
    if has_image_suffix(path):
        return found
    if isinstance(found, Entry):
        if found.stamp == NAME_ONLY_STAMP:
            return found if counted_suffix(path) else None
        return found if found.size or is_archive(path) or counted_suffix(path) else None
    if path.endswith("/"):
        return found
    if not may_hold_images(path):
        return None
    if found.reason == DANGLING:
        # It may have led to a folder or an archive on a disk that is not mounted today.
        return Fault(f"{path}/", f"{DANGLING}; mount its target, or delete the link", passing=True)
    return found if found.passing or is_archive(path) or found.reason == TOO_LONG else None


def stamp_for(found: Entry | File | Fault) -> int:
    """What stands for a file in the sum of a source's stamps.

    The index records which items are reached through links. Moving a folder behind one changes no file in it.
    """
    if isinstance(found, Fault):
        return UNKNOWN_STAMP if found.passing else stamp_of(found.reason)
    return stamp_of(found.stamp, "link") if found.link and found.stamp != UNKNOWN_STAMP else found.stamp


def if_image(tree: Tree, file: Entry) -> Entry | Fault | None:
    """The file, if it is an image or an archive. Where its name does not say, its first bytes are read."""
    if has_image_suffix(file.path) or is_archive(file.path):
        return file
    if may_hold_images(file.path):
        try:
            with suppress(FileNotFoundError), tree.open(file.path) as opened:
                return file if is_image_head(opened.read(HEAD_BYTES)) else None
        except OSError as error:
            return fault_of(file.path, error)
    return None
