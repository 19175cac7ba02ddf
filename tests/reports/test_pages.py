"""The galleries and the evaluation, as files and in a browser."""

import base64
import io
import os
import re
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import twindex
from benchmarks.copies import scene
from tests.support import clustered, noise_picture, saved, twindex_command
from twindex.deduplication.results import Group
from twindex.reports import galleries, thumbnails
from twindex.reports.galleries import write_duplicates, write_search

ODD_NAMES = {
    "<img src=x onerror=alert(1)>.png": "<img src=x onerror=alert(1)>.png",
    "<script>alert(1)</script></template>.png": "<script>alert(1)</script></template>.png",
    "\"'&amp;{{ 7*7 }}<!--.png": "\"'&amp;{{ 7*7 }}<!--.png",
    "=1+1  é猫.png": "=1+1  é猫.png",
    "\x1b[31mred\n\u202egnp.png": r"\x1b[31mred\n\u202egnp.png",
    os.fsdecode(b"latin\xe9.png"): r"latin\xe9.png",
    "w" * 200 + ".png": "w" * 200 + ".png",
}
LOADED = "images => images.every(image => image.complete && image.naturalWidth > 0)"
OVERFLOW = "document.documentElement.scrollWidth - window.innerWidth"


def group(index, keys):
    rows = dict(zip(index.keys(), index.snapshot.columns.rows, strict=True))
    hashes = dict(zip(index.keys(), map(bytes, index.snapshot.columns.read("hashes")), strict=True))
    count = len(keys)
    return Group(
        keys=keys,
        rows=[rows[key] for key in keys],
        matches=["keep"] + ["near"] * (count - 1),
        distances=np.arange(count) / 8,
        identical=[hashes[key] == hashes[keys[0]] for key in keys],
        **dict.fromkeys(("drop", "links", "sizes", "file_sizes", "labels", "verdicts"), (None,) * count),
    )


def embedded(path):
    found = re.findall(r"base64,([^\"]+)", path.read_text())
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


def placeholders(path):
    return re.findall(r'class="blank">([^<]+)', path.read_text())


def difference(first, second):
    small = (np.asarray(image.convert("RGB").resize((6, 6)), float) for image in (first, second))
    return np.abs(np.subtract(*small)).mean()


@pytest.fixture
def folder(tmp_path):
    for seed in range(5):
        noise_picture(tmp_path / "images" / f"{seed}.png", seed, side=48)
    return tmp_path / "images"


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


@pytest.fixture
def index_of(build, tmp_path):
    def make(source, **settings):
        build(source, tmp_path / "x.twx", **settings)
        return twindex.open(tmp_path / "x.twx")

    return make


def test_a_search_shows_each_results_own_picture(picture_index, pictures, page, visit):
    index, queries = twindex.open(picture_index), [pictures / "city/01.jpg", pictures / "city/02.jpg"]
    hits = index.search(queries, 6, thumbnails=True)
    write_search(page, index.snapshot, hits)
    shown = visit(page)
    names = shown.locator("figure .name").all_text_contents()
    assert names == [str(queries[0]), *hits.keys[0], str(queries[1]), *hits.keys[1]]
    assert shown.locator(".distance").all_text_contents() == [f"{each:.4f}" for each in hits.distances.flat]
    assert shown.eval_on_selector_all("img", LOADED)
    sources = shown.eval_on_selector_all("img", "images => images.map(image => image.src)")
    for name, source in zip(names, sources, strict=True):
        image = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        assert difference(image, Image.open(pictures / name)) < 2
    assert len(embedded(page)) == len(set(sources)) < len(sources)


def test_thumbnails_are_upright_and_sizes_are_the_originals(folder, index_of, page):
    upright = Image.open(folder / "0.png").resize((500, 1000))
    exif = Image.Exif()
    exif[274] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.jpg", exif=exif)
    index = index_of(folder)
    write_duplicates(page, index.snapshot, [group(index, ["turned.jpg", "1.png"])])
    thumbnail = embedded(page)[0]
    assert thumbnail.size == (160, 320)
    assert difference(thumbnail, upright) < 4
    assert "500 \N{MULTIPLICATION SIGN} 1000" in page.read_text()


def test_files_that_changed_since_indexing_get_placeholders(folder, index_of, page):
    shutil.copy(folder / "0.png", folder / "copy.png")
    index = index_of(folder)
    groups = [group(index, ["0.png", "copy.png", "1.png", "2.png", "3.png", "4.png"])]
    (folder / "0.png").unlink()  # the keeper must not be shown through its copy
    noise_picture(folder / "1.png", 99, side=48)
    (folder / "2.png").write_bytes(b"broken")
    (folder / "3.png").unlink()
    os.mkfifo(folder / "3.png")
    write_duplicates(page, index.snapshot, groups)
    assert placeholders(page) == [thumbnails.GONE, thumbnails.CHANGED, thumbnails.CHANGED, thumbnails.GONE]
    assert len(embedded(page)) == 2

    shutil.rmtree(folder)
    write_duplicates(page, index.snapshot, groups)
    assert placeholders(page) == [thumbnails.GONE] * 6


def test_identical_files_are_decoded_and_embedded_once(folder, index_of, page, monkeypatch):
    copies = [shutil.copy(folder / "0.png", folder / f"copy{number}.png").name for number in range(9)]
    index, decoded, make = index_of(folder), [], thumbnails._thumbnail
    monkeypatch.setattr(thumbnails, "_thumbnail", lambda *given: decoded.append(1) or make(*given))
    write_duplicates(page, index.snapshot, [group(index, [*copies, "1.png"])])
    assert len(decoded) == len(embedded(page)) == 2
    assert page.read_text().count(">identical<") == 8


def test_pictures_come_from_archives_and_from_files_too_large_to_hold(folder, index_of, page, monkeypatch):
    with tarfile.open(folder / "more.tar.gz", "w:gz") as archive:
        for name in ("0.png", "1.png"):
            archive.add(folder / name, name)
    index = index_of(folder)
    monkeypatch.setattr("twindex.sources.hashes._WHOLE_BYTES", 10)
    write_duplicates(
        page, index.snapshot, [group(index, ["more.tar.gz/1.png", "2.png", "more.tar.gz/0.png"])]
    )
    for image, name in zip(embedded(page), ("1.png", "2.png", "0.png"), strict=True):
        assert difference(image, Image.open(folder / name)) < 4


def test_supplied_features_and_empty_results(index_of, tmp_path, page):
    features = clustered(30)
    index = index_of(saved(tmp_path / "x.npy", features))
    write_search(page, index.snapshot, index.search(features[:2], 3, rank="hamming"))
    assert placeholders(page) == ["No picture"] * 8
    assert '<span class="distance">0</span>' in page.read_text()
    write_search(page, index.snapshot, index.within(-50 * features[:1], 0))
    assert "0 results" in page.read_text()
    write_duplicates(page, index.snapshot, [])
    assert "No duplicates were found" in page.read_text()


def test_odd_names_stay_text_and_fit_a_narrow_window(tmp_path, index_of, page, visit):
    for seed, name in enumerate(ODD_NAMES):
        noise_picture(tmp_path / "odd" / name, seed)
    index = index_of(tmp_path / "odd")
    write_duplicates(page, index.snapshot, [group(index, index.keys().tolist())])
    shown = visit(page, viewport={"width": 320, "height": 600})
    assert sorted(shown.locator("figure .name").all_text_contents()) == sorted(ODD_NAMES.values())
    assert (shown.locator("img").count(), shown.locator("script").count()) == (len(ODD_NAMES), 1)
    assert shown.evaluate(OVERFLOW) <= 0


def test_a_pair_is_laid_over_each_other_and_shows_where_it_differs(tmp_path, index_of, client, page, visit):
    image = scene(np.random.default_rng(0), (240, 160))
    (tmp_path / "pair").mkdir()
    image.save(tmp_path / "pair/a.png")
    image.paste("red", (150, 40, 190, 80))
    image.crop((20, 10, 230, 150)).rotate(90, expand=True).save(tmp_path / "pair/b.png")
    index = index_of(tmp_path / "pair")
    write_duplicates(page, index.snapshot, twindex.duplicates(index, edited=True, client=client))
    shown = visit(page)
    drawn = shown.locator("canvas").last.evaluate("canvas => canvas.toDataURL()")
    gaps = np.asarray(Image.open(io.BytesIO(base64.b64decode(drawn.partition(",")[2]))).convert("RGB"))
    assert gaps[100:140, 320:360].mean() > 60 and gaps[40:280, 60:260].mean() < 8
    assert (
        shown.get_by_text("with the edits boxed").is_visible()
        and shown.get_by_text("Edited", exact=True).is_visible()
    )


def test_the_policy_stops_a_script_that_got_in(picture_index, page, visit):
    index = twindex.open(picture_index)
    write_duplicates(page, index.snapshot, [])
    page.write_text(page.read_text().replace("</h1>", "</h1><script>document.title = 'ran'</script>"))
    assert visit(page).title() == "Duplicates · twindex"
    assert "Content Security Policy" in visit.trouble.pop()


def test_ten_thousand_groups_are_paged_and_filtered(picture_index, page, visit):
    index = twindex.open(picture_index)
    keys = index.keys().tolist()
    pairs = [group(index, keys[at : at + 2]) for at in range(0, 90, 2)]
    groups = [pairs[at % len(pairs)] for at in range(9_999)] + [group(index, [keys[0], keys[-1]])]
    write_duplicates(page, index.snapshot, groups)
    assert len(embedded(page)) == 91
    shown = visit(page)
    assert shown.locator("section").count() == 50
    shown.get_by_role("button", name="Next").click()
    assert shown.locator("output").text_content() == "51 to 100 of 10,000 groups"
    shown.get_by_label("Page").fill("9999")
    shown.keyboard.press("Enter")
    assert shown.locator("h2").last.text_content().startswith("Group 10,000")
    assert shown.get_by_role("button", name="Next").is_disabled()
    shown.get_by_role("searchbox").fill(keys[-1].upper())
    assert shown.locator("figure .name").all_text_contents() == [keys[0], keys[-1]]
    shown.wait_for_function(f"() => ({LOADED})([...document.images])")

    assert visit(page, java_script_enabled=False).locator("section").count() == 50


def test_what_does_not_fit_is_folded_or_counted(picture_index, page, visit, monkeypatch):
    monkeypatch.setattr(galleries, "MOST_IN_SECTION", 120)
    monkeypatch.setattr(galleries, "MOST_CARDS", 300)
    index = twindex.open(picture_index)
    write_duplicates(page, index.snapshot, [group(index, index.keys().tolist() * 2)] * 3)
    shown = visit(page)
    first = shown.locator("section").first
    assert shown.locator("section").count() == 2
    assert "Only the first 2 groups" in shown.locator(".warning").first.text_content()
    assert "72 more did not fit" in first.text_content()
    assert first.locator("figure:visible").count() == 101
    first.get_by_text("Show 19 more").click()
    assert first.locator("figure:visible").count() == 120
    shown.wait_for_function(f"() => ({LOADED})([...document.querySelectorAll('details[open] img')])")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_evaluation_draws_its_plots_in_either_scheme(picture_index, page, visit, scheme):
    twindex.evaluate(picture_index, html=page)
    shown = visit(page, color_scheme=scheme, viewport={"width": 340, "height": 600})
    boxes = shown.eval_on_selector_all(
        "polyline", "lines => lines.map(line => line.getBBox()).map(b => [b.x, b.y, b.width, b.height])"
    )
    assert len(boxes) == 12
    assert all(x > 0 and y > 0 and 0 < wide < 440 - x and y + high < 270 for x, y, wide, high in boxes)
    assert shown.evaluate(OVERFLOW) <= 0
    corner = Image.open(io.BytesIO(shown.screenshot())).convert("L").getpixel((1, 1))
    assert (corner < 64) if scheme == "dark" else (corner > 192)


def test_the_demo_ends_with_a_gallery(tmp_path):
    last = twindex_command("demo", cwd=tmp_path).stdout.splitlines()[-1]
    gallery = tmp_path / "twindex-demo" / "gallery.html"
    assert last.endswith(str(gallery))
    assert gallery.read_text().count("<section>") == 8
    assert len(embedded(gallery)) >= 40
    assert not placeholders(gallery)
