"""Label files, as people really save them, and the items that their rows name."""

import os
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twindex.errors import InputError
from twindex.sources.labels import (
    LabelRow,
    folder_labels,
    match_labels,
    name_group,
    probe_groups,
    read_labels,
)

KEYS = ["cats/a, b.jpg", "cats/é.jpg", "dogs/c.jpg", "dogs/d.jpg"]
LABELS = ["007", "NA", "big dog", ""]


def labels_from(folder, text, keys=KEYS, encoding="utf-8", root="/data/photos", **columns):
    """Each key's label and the unmatched names, for a label file in `folder`, by the steps of a build."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    path = str(folder / "labels.csv")
    groups = probe_groups(path, **columns)
    rows = read_labels(path, str(root), [key for key in keys if name_group(key) in groups], **columns)
    labels, unmatched = match_labels(rows, keys, path, str(root))
    return labels, [row.name for row in unmatched]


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


@pytest.mark.parametrize("text", ["1,0\n1,1\n0,2\n", "1,0,\n1,1,\n0,2,\n"])
def test_row_numbers_are_told_from_numeric_labels(tmp_path, text):
    assert labels_from(tmp_path, text, ["0", "1", "2"])[0] == ["1", "1", "0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\ndogs/c.jpg,x\ndogs/c.jpg,y\n", "lines 2 and 3: dogs/c.jpg has two labels"),
        ("dogs/c.jpg,x,y\ndogs/d.jpg,x,z\n", "labels: column 2, column 3; add a header"),
        ("path,label\ndogs/c.jpg,big, brown\n", "line 2: more than the 2 cells"),
        ('path,label\ndogs/c.jpg,"x\ndogs/d.jpg,y\n', "line 2: a quote is never closed"),
        ('path,label,note\ndogs/c.jpg,x,"so\ndogs/d.jpg,y,\n', "line 2: a quote is never closed"),
        (
            "image,file,label\ndogs/c.jpg,dogs/d.jpg,x\n",
            "keys: `image`, `file`; choose one with --key-column",
        ),
        ("path,class,type\ndogs/c.jpg,x,y\n", "labels: `class`, `type`; choose one with --label-column"),
        ("path,breed,colour\ndogs/c.jpg,x,y\n", "labels: `breed`, `colour`; choose one with --label-column"),
        ("id,other,label\nc,d,x\ngone,\u00e9,y\n", "keys: `id`, `other`"),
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
    "header", ["id,filename,label", "row,Datei,label", "name,path,class", "Nr,Datei,Label", "Nr,image,label"]
)
def test_an_id_column_is_not_taken_for_pictures_that_are_named_by_number(tmp_path, header):
    rows = "".join(f"{row},{(row + 3) % 8}.jpg,class{(row + 3) % 8}\n" for row in range(8))
    labels, unmatched = labels_from(tmp_path, f"{header}\n{rows}", [f"{n}.jpg" for n in range(7)])
    assert (labels, unmatched) == ([f"class{n}" for n in range(7)], ["7.jpg"])


def test_numeric_labels_are_not_taken_for_pictures_that_are_named_by_number(tmp_path):
    assert labels_from(tmp_path, "0,1.jpg\n1,0.jpg\n", ["0.jpg", "1.jpg"]) == (["1", "0"], [])


def test_a_label_has_one_spelling_of_its_accents(tmp_path):
    assert labels_from(tmp_path, "c.jpg,caf\u00e9\nd.jpg,cafe\u0301\n")[0][2:] == ["caf\u00e9"] * 2


def test_a_whole_number_may_be_written_as_a_float(tmp_path):
    found = labels_from(tmp_path, "id,label\n1.0,x\n2.0,y\n3.5,z\n", ["1", "2", "2.0", "3"])
    assert found == (["x", "", "y", ""], ["3.5"])


def test_options_choose_the_columns(tmp_path):
    text = "Survey\nid;path;Main Colour;label\n1;0.jpg;red;cat\n0;1.jpg;blue;dog\n"
    keys = ["0.jpg", "1.jpg"]
    assert labels_from(tmp_path, text, keys)[0] == ["cat", "dog"]
    assert labels_from(tmp_path, text, keys, key_column="id")[0] == ["dog", "cat"]
    assert labels_from(tmp_path, text, keys, label_column="main_colour")[0] == ["red", "blue"]
    assert labels_from(tmp_path, text, keys, key_column="id", label_column="path")[0] == ["1.jpg", "0.jpg"]
    with pytest.raises(InputError, match=r"no header with `size` .*line 2 has `id`, `path`"):
        labels_from(tmp_path, text, keys, label_column="size")


def test_a_header_that_settles_the_columns_needs_no_keys(tmp_path):
    (tmp_path / "a.csv").write_text("filename,label\na.jpg,x\n")
    assert probe_groups(str(tmp_path / "a.csv")) == set()
    (tmp_path / "a.csv").write_text("id,filename,label\n1,a.jpg,x\n")
    assert probe_groups(str(tmp_path / "a.csv"), key_column="filename") == set()


def twelve_rows(folder, header, row, key, **columns):
    """In the patterns, `n` counts from 0, `next` from 1 and `down` from 11; `c` is the class."""
    fields = [{"n": n, "next": n + 1, "down": 11 - n, "c": n % 3} for n in range(12)]
    text = "\n".join([header, *map(row.format_map, fields)])
    return labels_from(folder, text, list(map(key.format_map, fields)), **columns)


@pytest.mark.parametrize(
    ("header", "row", "key"),
    [
        ("Image,Id", "im{n}.jpg,c{c}", "im{n}.jpg"),
        (",Image,Id", "{n},{down}.jpg,c{c}", "{down}.jpg"),
        ("id,image,label", "im{n},https://example.org/{down}.jpg,c{c}", "im{n}.jpg"),
        ("id,image,species", "im{n},https://example.org/{down}.jpg,c{c}", "im{n}.jpg"),
        ("key,name,label", "k{n},im{n}.jpg,c{c}", "im{n}.jpg"),
        ("id,key,name,label", "{n},k{n},{down}.jpg,c{c}", "{down}.jpg"),
        ("photo,id,label", "yes,im{n},c{c}", "im{n}.jpg"),
        (",id,label", "{n},{down},c{c}", "{down}.jpg"),
        (",id,label", "{n},{next},c{c}", "{next}.jpg"),
        (",id,label", "{n},{n},c{c}", "{n}"),
        ("Unnamed: 0,id,breed", "{n},im{n},c{c}", "im{n}.jpg"),
        (",image,species", "{n},im{n}.jpg,c{c}", "im{n}.jpg"),
        ("image,filename,label", "im{n},im{n}.jpg,c{c}", "im{n}.jpg"),
        ("image,filename,label", "0.jpg,{n}/0.jpg,c{c}", "{n}/0.jpg"),
        ("image,filename,label", "https://example.org/{down}.jpg,{n}.jpg,c{c}", "{n}.jpg"),
        ("id,filename,type", "{n},{down}.jpg,c{c}", "{down}.jpg"),
        ("filename,class,split", "{n}.jpg,c{c},train", "{n}.jpg"),
    ],
)
def test_the_only_sensible_reading_is_taken(tmp_path, header, row, key):
    assert twelve_rows(tmp_path, header, row, key) == (["c0", "c1", "c2"] * 4, [])


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("id,image,label", "{n},https://example.org/a.jpg,x", "by `image` .* `id` may .* --key-column"),
        ("id,path,label", "{n},train/{down}.jpg,x", "by `path` .* `id` may .* --key-column"),
        ("filename,path,label", "{n}.jpg,train/{n}.jpg,x", "by `path` .* `filename` may .* --key-column"),
        ("file,copy of,label", "a{n}.jpg,{n}.jpg,x", "by `file` .* `copy of` may .* --key-column"),
        (",id,label", "{n},{next},x", "keys: column 1, `id`; choose one with --key-column"),
        ("filename,species,type", "{n}.jpg,x,train", "`species`, `type`; choose one with --label-column"),
        ("filename,target,breed", "{n}.jpg,1,x", "`target`, `breed`; choose one with --label-column"),
        ("id,filename", "{down},{n}.jpg", "no column of labels: `id` differs .* --label-column"),
        ("path,filename", "{n}.jpg,{n}.jpg", "no column of labels: `filename` differs"),
        ("", "{n:.0E},{c}", "'0E.00' names no item, as a number in scientific notation"),
        ("", "{n:.18e},c{c}", "scientific notation"),
        ("id,label", "{n:.2E},{c}", "scientific notation"),
        ("", "gone{n},{c}", "no item is named by column 1 .*'gone0'.* column 2 has numbers that repeat"),
    ],
)
def test_a_doubtful_reading_is_refused(tmp_path, header, row, cause):
    with pytest.raises(InputError, match=cause):
        twelve_rows(tmp_path, header, row, "{n}.jpg")


def test_an_option_settles_a_doubtful_reading(tmp_path):
    file = "id,image,species,type", "{n},https://example.org/a.jpg,x,c{c}", "{n}.jpg"
    assert twelve_rows(tmp_path, *file, key_column="id", label_column="type") == (["c0", "c1", "c2"] * 4, [])
    labels, _ = twelve_rows(tmp_path, "id,filename", "{n},{n}.jpg", "{n}.jpg", label_column="id")
    assert labels == list(map(str, range(12)))


def test_numeric_labels_never_stand_in_for_paths_of_other_files(tmp_path):
    assert labels_from(tmp_path, "path,digit\ntrain/0.jpg,0\n", ["0.jpg"]) == ([""], ["train/0.jpg"])


def test_a_column_of_paths_is_kept_if_its_items_come_late(tmp_path):
    others = "".join(f"{n},train/{n}.jpg,x\n" for n in range(5100))
    labels, unmatched = labels_from(tmp_path, f"id,path,label\n{others}5100,photos/0.jpg,y\n", ["0.jpg"])
    assert (labels, len(unmatched)) == (["y"], 5100)


def test_columns_that_agree_only_at_first_tie(tmp_path):
    same = "".join(f"{n},{n},x\n" for n in range(5100))
    with pytest.raises(InputError, match="keys: `row`, `id`"):
        labels_from(tmp_path, f"row,id,label\n{same}5100,5101,y\n", ["0", "5100", "5101"])


def test_a_long_file_is_read_to_its_end_and_probed_only_at_its_start(tmp_path):
    keys = [f"{'x' * 60}/{number}.jpg" for number in range(20_000)]
    text = "".join(f"{key},cat\n" for key in keys)
    assert labels_from(tmp_path, text, keys) == (["cat"] * len(keys), [])
    assert len(probe_groups(str(tmp_path / "labels.csv"))) < 6000
    (tmp_path / "labels.csv").write_bytes(text.encode() + b"\xe9.jpg,cat\n")
    with pytest.raises(InputError, match="line 20001: this is not UTF-8"):
        probe_groups(str(tmp_path / "labels.csv"))


@pytest.mark.parametrize("text", ["", "path,label\n", "some words\n", "w,x\ny,z\n", "dogs/c.jpg\n"])
def test_a_file_without_labels_gives_no_rows(tmp_path, text):
    assert labels_from(tmp_path, text) == ([""] * 4, [])


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        probe_groups(str(tmp_path / "pipe"))


@pytest.mark.parametrize("header", ["path,label\n", ""])
@pytest.mark.parametrize(
    ("folder", "name", "matches"),
    [
        ("", "0.jpg", True),
        ("", "val/images/0.jpg", True),
        ("", "images/0.jpg", True),
        ("", "{top}/val/images/0.jpg", True),
        ("", "{top}/alias/images/0.jpg", True),
        ("val", "images/0.jpg", True),
        ("train", "../val/images/0.jpg", True),
        ("train", "val/images/0.jpg", True),
        ("val/images/notes", "../0.jpg", True),
        ("val/images", "images/0.jpg", True),
        ("alias/images/notes", "../0.jpg", True),
        ("", "train/images/0.jpg", False),
        ("", "{top}/train/images/0.jpg", False),
        ("", "/elsewhere/val/images/0.jpg", False),
        ("", "s3://bucket/images/0.jpg", False),
        ("", "val/images/deeper/0.jpg", False),
        ("train", "images/0.jpg", False),
        ("val", "../train/images/0.jpg", False),
    ],
)
def test_a_path_matches_only_the_file_that_it_names(tmp_path, header, folder, name, matches):
    for part in ("train", "val"):
        (tmp_path / part / "images").mkdir(parents=True)
    (tmp_path / "alias").symlink_to("val")
    name = name.format(top=tmp_path)
    found = labels_from(tmp_path / folder, f"{header}{name},bus\n", ["0.jpg"], root=tmp_path / "val/images")
    assert found == ((["bus"], []) if matches else ([""], [name]))


def test_a_path_from_this_folder_is_no_bare_file_name(tmp_path):
    assert labels_from(tmp_path, "./c.jpg,x\nd.jpg,y\n") == (["", "", "", "y"], ["./c.jpg"])


def test_rows_match_alike_where_the_folders_and_links_cannot_be_seen(tmp_path):
    top, keys = tmp_path / "top", ["0.jpg", "1.jpg", "2.jpg"]
    for part in ("train", "val"):
        (top / part / "images").mkdir(parents=True)
    (top / "alias").symlink_to("val")
    path, root = top / "train/labels.csv", str(top / "val/images")
    path.write_text("path,label\nimages/0.jpg,x\n../alias/images/1.jpg,y\nval/images/2.jpg,z\n")
    rows = list(read_labels(str(path), root, []))
    top.rename(tmp_path / "hidden")
    assert match_labels(rows, keys, str(path), root) == (["", "y", "z"], [LabelRow(2, "images/0.jpg", "x")])
    assert [name_group(row.name) for row in rows] == list(map(name_group, keys))


def test_a_key_that_leads_through_a_link_is_named_as_it_is_spelled(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "alias").symlink_to("real")
    key = f"{tmp_path}/real/0.jpg"
    assert labels_from(tmp_path, f"path,label\n{key},x\n", [key], root=tmp_path / "alias") == (["x"], [])


def test_only_a_column_of_few_values_is_passed_over_in_a_wide_file(tmp_path):
    keys = [str(number) for number in range(60)]
    folds = "id,fold,label\n" + "".join(f"{key},{int(key) % 5},c{key}\n" for key in keys)
    assert labels_from(tmp_path, folds, keys) == ([f"c{key}" for key in keys], [])
    thrice = "id,photo_id,label\n" + "".join(f"{key},{int(key) // 3},c{key}\n" for key in keys)
    with pytest.raises(InputError, match="keys: `id`, `photo_id`"):
        labels_from(tmp_path, thrice, keys)


def test_paths_start_at_a_label_file_inside_the_source(tmp_path):
    keys = ["train/0.jpg", "val/0.jpg"]
    assert labels_from(tmp_path / "val", "0.jpg,bus\n", keys, root=tmp_path) == (["", "bus"], [])
    with pytest.raises(InputError, match=r"is the item 0\.jpg if it .* and val/0\.jpg if"):
        labels_from(tmp_path / "val", "0.jpg,bus\n", [*keys, "0.jpg"], root=tmp_path)


def test_urls_match_items_in_s3(tmp_path):
    text = "s3://b/val/0.jpg,x\ns3://b/train/1.jpg,y\n"
    found = labels_from(tmp_path, text, ["0.jpg", "1.jpg"], root="s3://b/val")
    assert found == (["x", ""], ["s3://b/train/1.jpg"])


def test_case_matters_only_between_keys_that_differ_by_it(tmp_path):
    text = "./A.jpg,x\na.jpg,y\na.JPG,z\nB.JPG,w\n"
    assert labels_from(tmp_path, text, ["A.jpg", "a.jpg", "b.jpg"]) == (["x", "y", "w"], ["a.JPG"])


def test_a_row_number_alone_names_no_row_of_a_part(tmp_path):
    keys = ["a.npy/0", "b.npy/0", "b.npy/1"]
    assert labels_from(tmp_path, "key,label\n1,x\nb.npy/0,y\n", keys) == (["", "y", ""], ["1"])


@pytest.mark.parametrize(
    "form", ["{}", "{}.npy/0", "part.npy/{}", "cat.{}.jpg", "1.2.840.{}", "0.tar/{}.png"]
)
def test_groups_tell_keys_apart(form):
    assert max(Counter(name_group(form.format(number)) for number in range(1000)).values()) == 1


_PARTS = [
    "a",
    "A",
    "1",
    "1.jpg",
    "1.JPG",
    "1.jpg.png",
    "1.5",
    "1.0",
    "é.jpg",
    "ß",
    "x.tar",
    "p.npy",
    "photos",
    "..",
    ".",
]
_PATHS = st.lists(st.sampled_from(_PARTS), min_size=1, max_size=3).map("/".join)
_RESPELLINGS = [
    str,
    str.upper,
    lambda key: f" {key}/".replace("/", "\\"),
    lambda key: unicodedata.normalize("NFD", key),
    lambda key: key.rpartition("/")[2],
    lambda key: key.rpartition("/")[2].rpartition(".")[0],
    lambda key: key.partition("/")[2],
    *(f"{start}{{}}".format for start in ["./", "../", "photos/", "/data/photos/", "C:", "C:\\photos\\"]),
]


@settings(max_examples=300)
@given(
    keys=st.lists(_PATHS, min_size=1, max_size=8, unique=True),
    root=st.sampled_from(["/data/photos", "/data/p.npy"]),
    folder=st.sampled_from(["/data", "/data/photos", "/data/photos/a", "/data/photos/p.npy"]),
)
def test_matching_within_a_group_equals_matching_among_all_keys(keys, root, folder):
    def matched(name, among):
        try:
            labels, _ = match_labels([LabelRow(1, name, "x")], among, f"{folder}/labels.csv", root)
        except InputError as error:
            return str(error)
        return [key for key, label in zip(among, labels, strict=True) if label]

    for name in {respell(key) for key in keys for respell in _RESPELLINGS}:
        group = [key for key in keys if name_group(key) == name_group(name)]
        assert matched(name, group) == matched(name, keys)
