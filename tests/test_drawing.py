from PIL import Image

from twindex.drawing import draw_collection


def test_the_collection_is_laid_out_by_kind(tmp_path):
    paths = draw_collection(tmp_path / "new", per_kind=2)
    assert paths == sorted(tmp_path.glob("new/*/0[01].jpg"))
    assert len(paths) == 16
    with Image.open(paths[0]) as image:
        assert (image.format, image.size) == ("JPEG", (192, 144))


def test_a_seed_fixes_the_pictures_and_all_of_them_differ(tmp_path):
    first, again, other = (
        [path.read_bytes() for path in draw_collection(tmp_path / name, 3, seed)]
        for name, seed in (("first", 0), ("again", 0), ("other", 1))
    )
    assert first == again
    assert len({*first, *other}) == 48
