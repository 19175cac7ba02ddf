import os

import pytest

from tests.support import contents, noise_picture
from twindex.errors import InputError
from twindex.reports.target import replace

PAGE = "<!doctype html>new"


@pytest.mark.parametrize(
    ("name", "old"), [("page", "\ufeff <!DOCTYPE html>old"), ("page.HTM", "<p>old"), ("empty.txt", "")]
)
def test_an_earlier_page_is_replaced_and_keeps_its_permissions(tmp_path, name, old):
    path = tmp_path / name
    path.write_text(old)
    path.chmod(0o600)
    replace(path, [PAGE])
    assert (path.read_text(), path.stat().st_mode & 0o777) == (PAGE, 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_what_is_not_a_page_is_left_alone(tmp_path):
    noise_picture(tmp_path / "photo.png", 0)
    noise_picture(tmp_path / "photo.html", 0)
    (tmp_path / "labels.csv").write_text("key,label\n")
    (tmp_path / "link.html").symlink_to("labels.csv")
    before = contents(tmp_path)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="something other than HTML"):
            replace(path, [PAGE])
    assert contents(tmp_path) == before


def test_places_that_cannot_take_a_page(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reasons = {
        "": "it is a folder",
        "pipe": "not a regular file",
        "pipe/page.html": "Not a directory",
        "no/page.html": "there is no folder",
        "x" * 300: "too long",
    }
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=reason):
            replace(tmp_path / name, [PAGE])
    with pytest.raises(InputError, match="name a local file"):
        replace("s3://bucket/page.html", [PAGE])


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.html").symlink_to("real.html")
    replace(tmp_path / "link.html", [PAGE])
    assert (tmp_path / "real.html").read_text() == PAGE


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), InputError)],
)
def test_a_failed_write_leaves_the_old_page(tmp_path, fault, raised):
    def pieces():
        yield PAGE * 10_000
        raise fault

    (tmp_path / "page.html").write_text("old")
    before = contents(tmp_path)
    with pytest.raises(raised):
        replace(tmp_path / "page.html", pieces())
    assert contents(tmp_path) == before
