import csv
import io
import json
import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

import twindex
from benchmarks.copies import scene
from tests.support import COMMAND, noise_picture, twindex_command, twindex_json
from twindex.reports.galleries import write_duplicates

FORMULA, ESCAPE = "=SUM(1,2).png", "\x1b[31m<b>red.jpg"


@pytest.fixture(scope="module")
def index(client, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("copies"), np.random.default_rng(0)
    folder = root / "pictures"
    folder.mkdir()
    image = scene(rng)
    image.save(folder / "a.png")
    shutil.copyfile(folder / "a.png", folder / FORMULA)
    shutil.copyfile(folder / "a.png", folder / ESCAPE)
    image.reduce(2).save(folder / "half.jpg")
    scene(rng).save(folder / "other.jpg")
    twindex.build(folder, root / "index", client=client, hasher="lsh")
    return root / "index"


def test_json_and_a_gallery_from_one_worker_agree_with_two(index, client, tmp_path):
    page = tmp_path / "copies.html"
    (group,) = twindex_json("duplicates", index, "--format", "json", "--workers", 1, "--html", page)
    (expected,) = twindex.duplicates(index, client=client)
    assert group == {
        "keep": "a.png",
        "keys": ["a.png", ESCAPE, FORMULA, "half.jpg"],
        "distances": expected.distances,
        "matches": ["keep", "identical", "identical", "near"],
        "drop": [False, True, True, True],
        "bytes": expected.file_sizes,
        "labels": [""] * 4,
        "labels_disagree": False,
    }
    assert "half.jpg" in page.read_text() and "other.jpg" not in page.read_text()
    assert page.read_text().count("<b>Drop</b>") == 3


def test_names_stay_text_in_a_table(index):
    result = twindex_command("duplicates", index, "--threshold", 0)
    size = (index.parent / "pictures/a.png").stat().st_size
    assert "\x1b" not in result.stdout
    assert rf"identical     0.000  384 x 256  {size:,}  \x1b[31m<b>red.jpg" in result.stdout
    assert "2 duplicates in 1 group, among 5 items of version 1" in result.stderr


def test_names_stay_text_in_csv(index):
    text = twindex_command("duplicates", index, "--threshold", 0, "--format", "csv").stdout
    assert {row["key"]: row["match"] for row in csv.DictReader(io.StringIO(text))} == {
        "a.png": "keep",
        f"'{FORMULA}": "identical",
        r"\x1b[31m<b>red.jpg": "identical",
    }


def test_drop_and_keep_share_out_the_paths(client, tmp_path):
    names = ["a.png", "line\nbreak.png", os.fsdecode(b"latin\xe9.png")]
    paths = [noise_picture(tmp_path / "pictures" / name, 0) for name in names]
    with zipfile.ZipFile(tmp_path / "pictures/z.zip", "w") as archive:
        archive.write(paths[0], "in/a.png")
    alone = noise_picture(tmp_path / "pictures/alone.png", 1)
    twindex.build(tmp_path / "pictures", tmp_path / "index", client=client, hasher="lsh")
    arguments = "duplicates", tmp_path / "index", "--threshold=0", "--format"
    dropped = twindex_command(*arguments, "drop", "--null", errors="surrogateescape")
    assert sorted(dropped.stdout.split("\0")) == sorted(
        ["", *map(str, paths[1:]), f"{tmp_path}/pictures/z.zip/in/a.png"]
    )
    assert "Inside archives: 1 path" in dropped.stderr
    assert twindex_command(*arguments, "keep").stdout == f"{paths[0]}\n{alone}\n"
    refused = twindex_command(*arguments, "drop", status=1)
    assert not refused.stdout and "--null" in refused.stderr


def test_another_source_is_listed_with_its_matches(index, tmp_path):
    (tmp_path / "new").mkdir()
    Image.open(index.parent / "pictures/other.jpg").rotate(90, expand=True).save(tmp_path / "new/turned.png")
    noise_picture(tmp_path / "new/unrelated.png", 0)
    page = tmp_path / "page.html"
    (found,) = twindex_json("duplicates", index, tmp_path / "new", "--json", "--workers=1", "--html", page)
    assert found == {
        "query": "turned.png",
        "key": "other.jpg",
        "match": "near",
        "distance": pytest.approx(0, abs=0.01),
    }
    assert page.read_text().count("data:image/webp") == 2


def test_the_gallery_is_written_although_nobody_reads_the_groups(index, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "duplicates", index, "--threshold=0", "--html", tmp_path / "page.html"]
    subprocess.run(command, stdout=writer, env=os.environ | {"PYTHONUNBUFFERED": "1"}, check=False)
    os.close(writer)
    assert "a.png" in (tmp_path / "page.html").read_text()


def test_a_closed_stream_does_not_disturb_the_other(index):
    arguments = "duplicates", index, "--threshold=0", "--wait=5"
    assert "1 group" in twindex_command(*arguments, "--format=csv", preexec_fn=lambda: os.close(1)).stderr
    assert json.loads(twindex_command(*arguments, "--json", preexec_fn=lambda: os.close(2)).stdout)


def test_the_gallery_marks_links(client, tmp_path):
    picture = noise_picture(tmp_path / "pictures/file.png", 0)
    shutil.copyfile(picture, picture.with_stem("file copy"))
    picture.with_stem("a").symlink_to(picture)
    twindex.build(picture.parent, tmp_path / "index", client=client, hasher="lsh")
    opened = twindex.open(tmp_path / "index")
    write_duplicates(tmp_path / "page.html", opened.snapshot, twindex.duplicates(opened, 0))
    cards = (tmp_path / "page.html").read_text().split("<figure")
    assert [">a.png<" in card for card in cards if "<b>Link</b>" in card] == [True]


def test_mistakes_are_named_before_any_work(index, tmp_path):
    assert "--threshold" in twindex_command("duplicates", index, "--threshold", 90, status=2).stderr
    result = twindex_command("duplicates", index, "--html", tmp_path / "no/such/page.html", status=1)
    assert "no/such" in result.stderr and "Reading" not in result.stderr
