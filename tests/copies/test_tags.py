import numpy as np
import pytest
from PIL import Image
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
