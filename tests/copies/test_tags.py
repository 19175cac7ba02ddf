import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo

from benchmarks.copies import scene
from tests.copies.test_comparison import saved
from twindex.copies.comparison import compare
from twindex.copies.pictures import DecodedFile

IMAGE = scene(np.random.default_rng(6), (128, 96))


def exif(**tags):
    block = Image.Exif()
    block[Base.Make] = "Some camera maker"
    for name, value in tags.items():
        if name in GPS.__members__:
            block.get_ifd(IFD.GPSInfo)[GPS[name]] = value
        else:
            block[Base[name]] = value
    return block


def xmp(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="A toolkit">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" '
        f'rdf:about="" {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()


def with_iptc(file, caption):
    record = b"\x1c\x02\x78" + len(caption).to_bytes(2) + caption
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(record).to_bytes(4) + record
    return DecodedFile(
        file.content[:2] + b"\xff\xed" + (len(block) + 2).to_bytes(2) + block + file.content[2:]
    )


def with_text(image, text):
    info = PngInfo()
    info.add_text("Description", text)
    return saved(image, "PNG", pnginfo=info, exif=exif())


TAGGED = {
    "caption": lambda image, n: saved(image, exif=exif(ImageDescription=f"Day {n}")),
    "place": lambda image, n: saved(image, exif=exif(GPSLatitude=(48.0, 8.0, n))),
    "rating": lambda image, n: saved(image, exif=exif(), xmp=xmp(f'xmp:Rating="{n}"')),
    "keyword": lambda image, n: saved(
        image,
        exif=exif(),
        xmp=xmp(elements=f"<dc:subject><rdf:Bag><rdf:li>{n}</rdf:li></rdf:Bag></dc:subject>"),
    ),
    "comment": lambda image, n: saved(image, exif=exif(), comment=f"Day {n}"),
    "iptc": lambda image, n: with_iptc(saved(image, exif=exif()), b"Day %d" % n),
    "png text": lambda image, n: with_text(saved(image).picture.image, f"Day {n}"),
    "damaged": lambda image, n: saved(image, exif=exif(), xmp=b"<not xml %d" % n),
}


@pytest.mark.parametrize("tagged", TAGGED.values(), ids=TAGGED)
def test_no_file_covers_one_with_a_tag_that_it_lacks(tagged):
    plain = saved(IMAGE, exif=exif())
    assert compare(plain, tagged(IMAGE, 1)).covers == (False, True)
    assert compare(tagged(IMAGE, 1), tagged(IMAGE.reduce(2), 1)).covers[0]
    for verdict in compare(tagged(IMAGE, 1), tagged(IMAGE, 2)), compare(plain, tagged(IMAGE.reduce(2), 1)):
        assert verdict.covers == (False, False) and verdict.copied


def test_a_tag_does_not_let_a_poor_copy_replace_its_original():
    verdict = compare(saved(IMAGE, quality=95), saved(IMAGE, quality=20, exif=exif()))
    assert (verdict.covers, verdict.better) == ((False, False), 1)


def test_what_programs_write_on_saving_is_no_loss_and_standards_stand_in_for_each_other():
    exported = saved(
        IMAGE.reduce(2),
        exif=exif(Software="An editor", DateTime="2021:01:01 00:00:00", XResolution=72),
        xmp=xmp(
            'xmp:CreatorTool="An editor" xmp:Rating="0"',
            '<dc:description><rdf:Alt><rdf:li xml:lang="en">Day 1</rdf:li></rdf:Alt></dc:description>',
        ),
        comment="CREATOR: gd-jpeg v1.0",
    )
    assert compare(saved(IMAGE, exif=exif(ImageDescription="Day 1")), exported).covers[0]


def png_text(**texts):
    info = PngInfo()
    for name, text in texts.items():
        info.add_text(name, text)
    return {"kind": "PNG", "pnginfo": info}


def software():
    block = Image.Exif()
    block[Base.Software], block[Base.DateTime] = "An editor 4.2", "2024:02:03 10:00:00"
    return block


def screenshot():
    block = Image.Exif()
    block.get_ifd(IFD.Exif).update(
        {Base.UserComment: b"ASCII\0\0\0Screenshot", Base.DateTimeOriginal: "2024:02:03 10:00:00"}
    )
    return block


BOILERPLATE = {
    "software": {"exif": software()},
    "screenshot": {"exif": screenshot()},
    "editor's xmp": {"xmp": xmp('xmp:CreatorTool="An editor" xmp:CreateDate="2024-02-03T10:00:00"')},
    "png text": png_text(**{"Creation Time": "Today", "icc:description": "sRGB", "date:create": "2024"}),
    "gimp": png_text(Comment="Created with GIMP"),
    "own name": {"kind": "TIFF", "tiffinfo": {Base.DocumentName: "copy.tif"}},
    **{
        comment: {"comment": comment}
        for comment in ("Compressed by jpeg-recompress", "Resized with ezgif.com", "AppleMark\n", "*")
    },
}


@pytest.mark.parametrize("options", BOILERPLATE.values(), ids=BOILERPLATE)
def test_boilerplate_neither_hides_a_copy_nor_makes_it_the_keeper(options):
    original = saved(IMAGE, quality=90)
    source, bare = original.picture.image, {"kind": options.get("kind", "JPEG")}
    assert compare(original, saved(source.reduce(2), **options)).covers[0]
    for copy in ImageOps.mirror(source), ImageOps.scale(source, 1.5):
        with_it, without = (compare(original, saved(copy, **each)) for each in (options, bare))
        assert (with_it.covers, with_it.better) == (without.covers, without.better)


@pytest.mark.parametrize(
    "comment", ["Created by Ann Smith", "Made with love", "Created with GIMP\nOur house"]
)
def test_a_person_s_comment_is_not_taken_for_a_program_s(comment):
    assert saved(IMAGE, comment=comment).tags == {("comment", comment)}


def test_a_png_s_text_stands_in_for_the_tags_that_it_was_converted_from():
    rating = xmp('xmp:Rating="4"')
    tagged = saved(IMAGE, comment="Day 1", xmp=rating)
    texts = {"Comment": "Day 1", "Raw profile type xmp": f"\nxmp\n{len(rating)}\n{rating.hex()}\n"}
    assert saved(IMAGE, **png_text(**texts)).tags == tagged.tags == {("comment", "Day 1"), ("Rating", "4")}


def test_a_comment_does_not_let_an_enlargement_replace_its_original():
    verdict = compare(saved(IMAGE, "PNG"), saved(ImageOps.scale(IMAGE, 1.5), quality=90, comment="Day 1"))
    assert (verdict.covers, verdict.better) == ((False, False), 1)
