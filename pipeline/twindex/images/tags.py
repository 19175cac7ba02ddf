"""What a file says about its picture, in EXIF, XMP, IPTC or plain comments: captions, places, ratings."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from PIL import IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from PIL.ImageFile import ImageFile

Tag = tuple[str, str]
"""A name and a value. What several standards can hold has the same name in all of them."""

# Most of EXIF tells how the pixels are stored, and each program that saves them rewrites that.
_EXIF = {
    Base.ImageDescription: "description",
    Base.Artist: "creator",
    Base.Copyright: "rights",
    Base.DateTimeOriginal: "taken",
    Base.DateTimeDigitized: "taken",
    Base.Rating: "Rating",
} | {
    Base[name]: name
    for name in (
        *("DocumentName", "UserComment", "XPTitle", "XPComment", "XPAuthor", "XPKeywords", "XPSubject"),
        *("Make", "Model", "LensModel", "CameraOwnerName", "ExposureTime", "FNumber", "FocalLength"),
        "ISOSpeedRatings",
    )
}
_IPTC = {5: "title", 25: "subject", 80: "creator", 116: "rights", 120: "description"}
_IPTC_NOT_CONTENT = (0, 65, 70)  # the versions of the record and of the program
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
# In XMP, everything counts but what tells how the file was made, or repeats EXIF.
_XMP_NOT_CONTENT = re.compile(
    r"\{(adobe:ns:meta|http://www\.w3\.org|http://www\.gimp\.org|http://darktable"
    r"|http://ns\.adobe\.com/(xap/1\.0/(mm|sType|g|t)/|camera-raw|xmp/note|exif/1\.0/aux|tiff))"
    r"|\{http://ns\.adobe\.com/exif/1\.0/\}(?!GPS(Lat|Long)itude|UserComment|DateTimeOriginal)"
    r"|.*\}(CreatorTool|(Create|Modify|Metadata)Date|format|ColorMode|ICCProfile|History|LegacyIPTCDigest"
    r"|DocumentAncestors)$"
)
_XMP_DATES = ("DateCreated", "DateTimeOriginal")  # `CreateDate` is when an editor first saved the file
_TEXT = {
    "Title": "title",
    "Author": "creator",
    "Description": "description",
    "Copyright": "rights",
    "Comment": "comment",
}
# ImageMagick repeats a file's other blocks as a PNG's text, under names with a prefix.
_TEXT_NOT_CONTENT = re.compile(
    r"(software|creation time|(create|modify)-date|signature)$|Raw profile type (exif|APP1|ic[cm]|xmp)"
    r"|(XML|date|exif|jpeg|png|tiff|webp|icc|mime|Thumb|xmp|xmpMM|photoshop|dc):",
    re.IGNORECASE,
)
_PROGRAMS = (
    r"(The )?GIMP|Adobe|Photoshop|(Image|Graphics)Magick|(GPL |AFPL )?Ghostscript|IrfanView|XnView|Picasa"
    r"|Paint\.NET|ImageGear|VIGRA|MATLAB|ScreenToGif|gifski|jpeg-recompress|JPEGmini|eBay|(https?://)?ezgif"
)
# A whole value of one line, with which a program signs a file.
_SIGNATURE = re.compile(
    rf"(\w+ ){{1,3}}(with|by|using|on) ({_PROGRAMS})\b.{{0,60}}|({_PROGRAMS})( v?[\d.]+|\.com)?"
    r"|(CREATOR: (gd-jpeg|XV) |Intel.R. JPEG|LEAD Technologies|JPEG Encoder Copyright|Handmade Software).*"
    r"|Lavc[\d.]+|AppleMark|ACD Systems Digital Imaging|U-Lead Systems, Inc\.|FBMD[\da-f]+|\*"
    r'|\{"shape": \[[\d, ]+\]\}',
    re.IGNORECASE,
)
_CHARACTER_SETS = re.compile(r"^(ASCII|UNICODE|JIS)")  # with which an EXIF comment begins


def tags_of(image: ImageFile) -> frozenset[Tag]:
    """The tags of a file that a person would miss. Call this inside `frames.opened`."""
    found = list[tuple[str, object]]()
    for standard, block in ((_comments, "comment"), (_exif, "exif"), (_iptc, "photoshop"), (_xmp, "xmp")):
        try:
            found += standard(image)
        except MemoryError:
            raise
        except Exception:  # damaged tags are still held by no file but one with the same damage
            found.append((block, repr(image.info.get(block))))
    texts = {(name, _text(value)) for name, value in found}
    if ("UserComment", "Screenshot") in texts:  # its date is that of saving the screen
        texts = {(name, text) for name, text in texts if name != "taken" and text != "Screenshot"}
    return frozenset(
        (name, re.sub(r"\D", "", text)[:14] if name == "taken" else text)
        for name, text in texts
        if not _is_boilerplate(name, text)
    )


def names_a_camera(tags: frozenset[Tag]) -> bool:
    """Whether they tell of taking the picture, which no program that only converts or edits it adds."""
    return any(name in ("Make", "Model", "taken") for name, _ in tags)


def _is_boilerplate(name: str, text: str) -> bool:
    """Whether a program would write that unasked."""
    if name == "DocumentName" and text.lower().endswith((".tif", ".tiff")):  # the file's own name
        return True
    return not text or (name, text) == ("Rating", "0") or bool(_SIGNATURE.fullmatch(text))


def _text(value: object) -> str:
    """A value in a form that survives rewriting the file. It is compared, and never shown."""
    if isinstance(value, tuple | list):
        return " ".join(map(_text, value))
    if isinstance(value, bytes):
        value = _CHARACTER_SETS.sub("", value.decode(errors="surrogateescape"))
    elif not isinstance(value, str):
        with suppress(TypeError):
            value = f"{float(value):.6g}"  # type: ignore[arg-type]
    return str(value).replace("\0", "").strip()


def _comments(image: ImageFile) -> Iterator[tuple[str, object]]:
    """A PNG's text, and the comment of a JPEG or GIF."""
    for name, text in getattr(image, "text", {}).items():
        if not _TEXT_NOT_CONTENT.match(name):
            yield _TEXT.get(name, name), text
    yield "comment", image.info.get("comment", "")


def _exif(image: ImageFile) -> Iterator[tuple[str, object]]:
    if image.format == "JPEG" and "exif" not in image.info:
        return
    exif = image.getexif()
    for tags in (exif, exif.get_ifd(IFD.Exif)):
        yield from ((name, tags[number]) for number, name in _EXIF.items() if number in tags)
    places = exif.get_ifd(IFD.GPSInfo).items()
    yield from ((f"GPS {number}", value) for number, value in places if number != GPS.GPSVersionID)


def _iptc(image: ImageFile) -> Iterator[tuple[str, object]]:
    for (record, number), values in (IptcImagePlugin.getiptcinfo(image) or {}).items():
        if record == 2 and number not in _IPTC_NOT_CONTENT:
            name = _IPTC.get(number, f"IPTC {number}")
            yield from ((name, value) for value in (values if isinstance(values, list) else [values]))


def _xmp(image: ImageFile) -> Iterator[tuple[str, object]]:
    in_hex = image.info.get("Raw profile type xmp", "").split()[
        2:
    ]  # ImageMagick's, after a name and a length
    text = _text(image.info.get("xmp") or bytes.fromhex("".join(in_hex)))
    waiting = [("", ElementTree.fromstring(text))] if text else []
    while waiting:
        outer, element = waiting.pop()
        if element.tag.startswith((_RDF, "{adobe:ns:meta")):  # lists and wrappers take their property's name
            name = outer
        elif _XMP_NOT_CONTENT.match(element.tag):
            continue
        else:
            name = _xmp_name(element.tag)
        yield name, element.text or ""
        for attribute, value in element.items():
            if attribute.startswith("{") and not _XMP_NOT_CONTENT.match(attribute):
                yield _xmp_name(attribute), value
        waiting += [(name, child) for child in element]


def _xmp_name(qualified: str) -> str:
    name = qualified.rpartition("}")[2]
    return "taken" if name in _XMP_DATES else name
