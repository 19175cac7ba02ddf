"""One contract for both places where an index can be."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from twindex.errors import InputError
from twindex.store.backends import open_files


@pytest.fixture(params=["local", "s3"])
def files(request, tmp_path):
    return open_files(
        tmp_path / "a b" if request.param == "local" else request.getfixturevalue("s3")() + "/a b"
    )


def test_exactly_one_writer_creates_a_file(files):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda number: files.create("versions/1.json", bytes([number])), range(6)))
    assert sum(won) == 1
    assert files.read("versions/1.json") == bytes([won.index(True)])
    assert files.names("versions") == ["1.json"]


def test_files_are_listed_read_and_deleted(files):
    assert files.names() == []
    files.create("data/run/a/c.0", b"0123456789")
    files.replace("marker", b"old")
    files.replace("marker", b"new")
    files.sync(["data/run/a/c.0"])
    assert sorted(files.names()) == ["data", "marker"]
    assert files.read("marker") == b"new"
    assert files.read_ranges("data/run/a/c.0", [(1, 3), (8, 10)]) == [b"12", b"89"]
    assert [entry[:2] for entry in files.walk("data/run/")] == [("data/run/a/c.0", 10)]
    files.delete(["data/run/a/c.0", "data/never"])
    assert files.names("data") == []
    for read in (files.read, files.size):
        with pytest.raises(FileNotFoundError):
            read("data/run/a/c.0")


@pytest.mark.parametrize(
    ("url", "cause"), [("s3://id:secret@bucket/x", "credentials"), ("gs://b/x", "gs://")]
)
def test_unusable_urls_are_refused_without_echoing_them(url, cause):
    with pytest.raises(InputError, match=cause) as caught:
        open_files(url)
    assert "secret" not in str(caught.value)
