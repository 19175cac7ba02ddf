"""Telling images from the files that lie beside them, without decoding any."""

import re

from twindex.images import SUFFIXES

HEAD_BYTES = 16

# Most camera raw files start like a TIFF, but what a TIFF reader finds in them is a preview at best.
_RAW = (
    "3fr|ari|arw|bay|cr2|cr3|crw|dcr|dng|erf|fff|gpr|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|rw2|rwl"
    "|sr2|srf|srw|x3f"
)
_OTHER_SUFFIX = re.compile(
    # Side files and videos are common enough that opening each would slow a scan.
    r"\.(aae|avi|cls|csv|db|html|ini|json|md|mov|mp4|npy|pdf|pp3|txt|xml|xmp|yaml"
    # These start like images, but hold a video's thumbnail or an unfinished download.
    rf"|thm|crdownload|part|partial|tmp|{_RAW})"
)
_LEFT_OUT_SUFFIX = re.compile(
    rf"\.({_RAW}|raw"
    r"|jxl|jxr|wdp|bpg|flif|exr|hdr|dpx|dds|ktx2?|icns|ico|pam|sgi|ras|xpm|dcm|dicom|fits|czi|nd2"
    r"|psd|psb|xcf|kra|ora|afphoto|svgz?|eps|ai|emf|wmf"
    r"|7z|rar|zipx|cb[7rtz]|iso|tzst|tbz|tlz|tar\.(zstd?|lz[4o]?|lzma|br|z))\Z"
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


def left_out_suffix(path: str) -> str | None:
    """The lower-case suffix, with its dot, of a picture or archive in a format that twindex cannot read.

    A run reports such files by suffix. For all else, side files and videos included, this gives None.
    Ask only about files that `is_image_name` and `is_image_head` have turned down.
    """
    match = _LEFT_OUT_SUFFIX.search(path.lower())
    return match[0] if match else None
