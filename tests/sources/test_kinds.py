import pytest

from twindex.sources.kinds import left_out_suffix


@pytest.mark.parametrize(
    "suffix", [".CR2", ".cr3", ".dng", ".jxl", ".psd", ".svg", ".7z", ".rar", ".tar.zst"]
)
def test_pictures_and_archives_that_cannot_be_read_are_named_by_suffix(suffix):
    assert left_out_suffix(f"2020.raw/a.b{suffix}") == suffix.lower()


@pytest.mark.parametrize(
    "name", ["a.jpg", "a.jp2", "a.zip", "a.cr2.xmp", "a.mp4", "a.json.zst", "a.psd/b", "psd"]
)
def test_other_files_are_not_worth_a_mention(name):
    assert left_out_suffix(name) is None
