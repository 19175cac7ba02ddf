"""Label files and path lists, as people really save them."""

import os

import pytest

from tests.support import noise_picture
from twindex.errors import InputError
from twindex.sources import open_source
from twindex.sources.labels import folder_labels, match_labels
from twindex.sources.sheets import read_sheet

KEYS = ["cats/a, b.jpg", "cats/é.jpg", "dogs/c.jpg", "dogs/d.jpg"]
LABELS = ["007", "NA", "big dog", ""]


def labels_from(tmp_path, text, keys=KEYS, encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return match_labels(read_sheet(str(tmp_path / "labels.csv")), keys, "/data/photos")


@pytest.mark.parametrize(
    "text",
    [
        'path,label\n"cats/a, b.jpg",007\ncats/é.jpg,NA\ndogs/c.jpg,big dog\ndogs/d.jpg,\n',
        '"cats/a, b.jpg",007\ncats/é.jpg,NA\ndogs/c.jpg,big dog',
        "\ufeffFile Name;CLASS\r\ncats/a, b.jpg;007\r\n;\r\n\r\ncats/é.jpg;NA\r\ndogs/c.jpg;big dog\r\n",
        "Holiday labels\t\n\nLabel\tKey\n007\tcats\\a, b.jpg\n"
        "NA\tcats\\e\u0301.jpg\nbig dog\t.\\dogs\\c.jpg\n",
        "sep=;\nid;path;note;label\n1;cats/a, b.jpg;x;007\n2;cats/é.jpg;;NA\n3; dogs/c.jpg ;y; big dog \n",
        "Datei;Gattung\n/data/photos/cats/a, b.jpg;007\n"
        "C:\\photos\\cats\\é.jpg;NA\nphotos/dogs/C.JPG;big dog\n",
        "image|label\ra, b.jpg|007\ré|NA\rc.jpg|big dog\rdogs/c.jpg|big dog\r",
        'id,label,path\n1,007,"cats/a, b.jpg"\n2,NA,cats/é.jpg\n3,big dog,dogs/c.jpg\n',
    ],
)
def test_every_spelling_gives_the_same_labels(tmp_path, text):
    assert labels_from(tmp_path, text) == (LABELS, [])


def test_rows_that_match_no_item_are_returned(tmp_path):
    labels, unmatched = labels_from(tmp_path, "gone.jpg,x\n1.jpg,y\nb/1.jpg,z\n", ["a/1.jpg", "b/1.jpg"])
    assert (labels, unmatched) == (["", "z"], ["gone.jpg", "1.jpg"])


def test_a_member_of_an_archive_can_be_named_without_the_archive(tmp_path):
    keys = ["0.tar/cats/1.jpg", "0.tar/dogs/1.jpg", "1.zip/dogs/1.jpg", "1.zip/dogs/2.jpg"]
    text = "cats/1.jpg,a\ndogs/1.jpg,b\ndogs/2.jpg,c\n/data/photos/0.tar/dogs/1.jpg,d\n"
    assert labels_from(tmp_path, text, keys) == (["a", "d", "", "c"], ["dogs/1.jpg"])


def test_row_numbers_are_told_from_numeric_labels(tmp_path):
    assert labels_from(tmp_path, "1,0\n1,1\n0,2\n", ["0", "1", "2"])[0] == ["1", "1", "0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\ndogs/c.jpg,x\ndogs/c.jpg,y\n", "lines 2 and 3: dogs/c.jpg has two labels"),
        ("dogs/c.jpg,x,y\ndogs/d.jpg,x,z\n", "cannot tell which columns"),
        ("path,label\ndogs/c.jpg,big, brown\n", "line 2: more than the 2 cells"),
        ('path,label\ndogs/c.jpg,"x\ndogs/d.jpg,y\n', "line 2: a quote is never closed"),
        ('path,label,note\ndogs/c.jpg,x,"so\ndogs/d.jpg,y,\n', "line 2: a quote is never closed"),
        ("path,label\nother.jpg,x\n", "no row .* gives a label to an item"),
        ("", "no row"),
    ],
)
def test_an_ambiguous_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        labels_from(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_with_the_remedy(tmp_path, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        labels_from(tmp_path, "path,label\ncats/é.jpg,x\n", encoding=encoding)


def test_an_item_is_labelled_by_the_folder_that_holds_it():
    assert folder_labels(["top.jpg", "cat/1.jpg", "x.tar/train/cat/2.jpg"]) == ["", "cat", "cat"]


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
