"""Telling images from the files that lie beside them, without decoding any."""

import re

from twindex.images import SUFFIXES

HEAD_BYTES = 16

_OTHER_SUFFIX = re.compile(
    # Side files and the like are common enough that opening each would slow a scan.
    r"\.(aae|avi|cls|csv|db|html|ini|json|md|mov|mp4|npy|pdf|pp3|txt|xml|xmp|yaml"
    # These start like images, but hold a preview, a camera's raw data or an unfinished download.
    r"|thm|3fr|arw|cr2|dcr|dng|erf|iiq|kdc|mef|mos|nef|nrw|pef|sr2|srf|srw|crdownload|part|partial|tmp)"
)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}|II[*+]\0|MM\0[*+]"
    rb"|.{4}ftyp(?:avi[fs]|hei[cxms]|hev[cx]|m[is]f1)",
    re.DOTALL,
)


def suffix_of(path: str) -> str:
    stem, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return f"{dot}{suffix}".lower() if stem else ""


def is_image_name(path: str) -> bool | None:
    """None where the name does not say, and `is_image_head` must."""
    suffix = suffix_of(path)
    if suffix in SUFFIXES:
        return True
    return False if _OTHER_SUFFIX.fullmatch(suffix) else None


def is_image_head(head: bytes) -> bool:
    return _SIGNATURE.match(head) is not None
