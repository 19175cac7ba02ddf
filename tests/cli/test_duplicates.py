import csv
import io
import shutil

import numpy as np
import pytest

import twindex
from benchmarks.copies import scene
from tests.support import twindex_command, twindex_json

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
    }
    assert "half.jpg" in page.read_text() and "other.jpg" not in page.read_text()


def test_names_stay_text_in_a_table(index):
    result = twindex_command("duplicates", index, "--threshold", 0)
    assert (
        "\x1b" not in result.stdout and r"identical     0.000  384 x 256  \x1b[31m<b>red.jpg" in result.stdout
    )
    assert "2 duplicates in 1 group, among 5 items" in result.stderr


def test_names_stay_text_in_csv(index):
    text = twindex_command("duplicates", index, "--threshold", 0, "--format", "csv").stdout
    assert {row["key"]: row["match"] for row in csv.DictReader(io.StringIO(text))} == {
        "a.png": "keep",
        f"'{FORMULA}": "identical",
        r"\x1b[31m<b>red.jpg": "identical",
    }


def test_mistakes_are_named_before_any_work(index, tmp_path):
    assert "--threshold" in twindex_command("duplicates", index, "--threshold", 90, status=2).stderr
    result = twindex_command("duplicates", index, "--html", tmp_path / "no/such/page.html", status=1)
    assert "no/such" in result.stderr and "Sketching" not in result.stderr
