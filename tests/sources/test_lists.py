"""Lists of paths, as people really save them."""

import os

import pytest

from tests.support import noise_picture
from twindex.errors import InputError
from twindex.sources import open_source

KEYS = ["cats/a, b.jpg", "cats/é.jpg", "dogs/c.jpg", "dogs/d.jpg"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "cats/a, b.jpg\ncats/é.jpg\ndogs/c.jpg\n"),
        (
            "list.txt",
            "\ufeffMy photos\r\n\r\n./cats/a, b.jpg \r\ncats\\é.jpg\r\n{root}/dogs/c.jpg\r\ndogs/c.jpg",
        ),
        ("list.txt", '# kept by hand\n"cats/a, b.jpg"\n"cats/é.jpg"\n"dogs/c.jpg"\n'),
        ("list.csv", 'PATH\n"cats/a, b.jpg"\ncats/é.jpg\n\ndogs/c.jpg\n'),
        (
            "list.csv",
            "Export;;\nNr;Name;File Path\n1;a, b.jpg;cats/a, b.jpg\n;;\n"
            "2;é.jpg;cats/é.jpg\n3;c.jpg;dogs/c.jpg\n",
        ),
        ("list.txt", '"cats/a, b.jpg" 1\ncats/é.jpg 1\ndogs/c.jpg 2\n'),
        ("list.txt", "cats/a, b.jpg\ncats/e\u0301.jpg\ndogs/c.jpg\n"),
        ("list.tsv", "7\tcats/a, b.jpg\n8\tcats/é.jpg\n9\tdogs/c.jpg\n"),
        ("list.txt", "cats/a, b.jpg\t1\ncats/é.jpg\t1\ndogs/c.jpg\t2\n"),
    ],
)
def test_every_spelling_gives_the_same_paths(tmp_path, name, text):
    for seed, key in enumerate(KEYS):
        noise_picture(tmp_path / key, seed)
    (tmp_path / name).write_bytes(text.format(root=tmp_path).encode())
    listing = open_source(tmp_path / name).scan()
    assert (listing.keys, listing.refused) == (KEYS[:3], [])


def test_a_list_reports_missing_files_and_reaches_outside_its_folder(tmp_path):
    outside = noise_picture(tmp_path / "far/x.png", 0)
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/a.txt").write_text(f"gone.png\n{outside}\n")
    source = open_source(tmp_path / "lists/a.txt")
    listing, reason = source.scan(), f"there is no such file in {tmp_path}/lists, the list's folder"
    assert (listing.keys, listing.refused) == ([str(outside)], [("gone.png", reason)])
    with source.reading() as open_item, open_item(source.places_of(listing.keys)[str(outside)]) as file:
        assert file.read() == outside.read_bytes()


def test_two_columns_of_paths_need_a_header(tmp_path):
    for seed, name in enumerate(["a.jpg", "thumbs/a.jpg"]):
        noise_picture(tmp_path / name, seed)
    (tmp_path / "list.csv").write_text("a.jpg,thumbs/a.jpg\n")
    with pytest.raises(InputError, match="several columns"):
        open_source(tmp_path / "list.csv").scan()


@pytest.mark.parametrize("first", ["gone.tar", "cats/gone", "https://example.invalid/photo"])
def test_a_bad_first_entry_is_not_taken_for_a_title(tmp_path, first):
    noise_picture(tmp_path / "a.jpg", 0)
    (tmp_path / "list.txt").write_text(f"{first}\na.jpg\n")
    listing = open_source(tmp_path / "list.txt").scan()
    assert (listing.keys, [key for key, _ in listing.refused]) == (["a.jpg"], [first])


@pytest.mark.parametrize("last", ["plain", 'a "quoted" word'])
def test_a_stray_quote_swallows_no_rows(tmp_path, last):
    for seed, name in enumerate(["a.jpg", "b.jpg", "c.jpg"]):
        noise_picture(tmp_path / name, seed)
    text = 'path\tcaption\na.jpg\t"two\nlines"\nb.jpg\t"open{}\nc.jpg\t' + last
    (tmp_path / "list.tsv").write_text(text.format('" and shut'))
    assert open_source(tmp_path / "list.tsv").scan().keys == ["a.jpg", "b.jpg", "c.jpg"]
    (tmp_path / "list.tsv").write_text(text.format(""))
    with pytest.raises(InputError, match="line 4: a quote is never closed"):
        open_source(tmp_path / "list.tsv").scan()


def test_a_file_that_is_spelled_twice_is_one_item(tmp_path):
    os.link(noise_picture(tmp_path / "photos/a.png", 0), tmp_path / "photos/hard.png")
    (tmp_path / "p").symlink_to("photos")
    names = ["photos/a.png", "p/a.png", f"../{tmp_path.name}/photos/a.png", "photos/hard.png"]
    (tmp_path / "list.txt").write_text("\n".join(names))
    assert open_source(tmp_path / "list.txt").scan().keys == ["photos/a.png", "photos/hard.png"]


@pytest.mark.parametrize(
    "text",
    [
        "path,thumbnail\na.jpg,small/a.jpg\ngone.jpg,small/b.jpg\n",
        "small,File Name\nsmall/a.jpg,a.jpg\nsmall/b.jpg,gone.jpg\n",
        "id,image,path\n1,small/a.jpg,a.jpg\n2,small/b.jpg,gone.jpg\n",
        "a.jpg,a.txt\ngone.jpg,b.txt\n",
    ],
)
def test_a_missing_file_does_not_hand_the_list_to_another_column(tmp_path, text):
    for seed, name in enumerate(["a.jpg", "small/a.jpg", "small/b.jpg"]):
        noise_picture(tmp_path / name, seed)
    (tmp_path / "a.txt").touch()
    (tmp_path / "b.txt").touch()
    (tmp_path / "list.csv").write_text(text)
    listing = open_source(tmp_path / "list.csv").scan()
    assert (listing.keys, [key for key, _ in listing.refused]) == (["a.jpg"], ["gone.jpg"])


@pytest.mark.parametrize(
    ("header", "named"), [("", "column 1, column 2"), ("image,file\n", "`image`, `file`")]
)
def test_columns_tie_however_many_of_their_files_are_missing(tmp_path, header, named):
    for seed, name in enumerate(["a.jpg", "small/a.jpg", "small/b.jpg"]):
        noise_picture(tmp_path / name, seed)
    (tmp_path / "list.csv").write_text(f"{header}a.jpg,small/a.jpg\ngone.jpg,small/b.jpg\n")
    with pytest.raises(InputError, match=named):
        open_source(tmp_path / "list.csv").scan()


def test_a_list_is_read_past_the_rows_that_choose_its_column(tmp_path):
    for seed, name in enumerate(["a.jpg", "b.jpg"]):
        noise_picture(tmp_path / name, seed)
    for text in (
        "a.jpg\n" + f"# {'x' * 99_000}\n" * 12 + "b.jpg",
        f"a.jpg,{'x' * 99_000}\n" * 12 + "b.jpg,x",
    ):
        (tmp_path / "list.txt").write_text(text)
        assert open_source(tmp_path / "list.txt").scan().keys == ["a.jpg", "b.jpg"]


def test_paths_that_are_commented_out_are_no_column(tmp_path):
    for seed, name in enumerate(["a.jpg", "b.jpg", "c.jpg"]):
        noise_picture(tmp_path / name, seed)
    (tmp_path / "list.txt").write_text("# a.jpg\n# b.jpg\nc.jpg\n")
    assert open_source(tmp_path / "list.txt").scan().keys == ["c.jpg"]
