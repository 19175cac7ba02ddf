"""Keys for .npy files: from `--ids`, and from the folders that clip-retrieval writes."""

import shutil

import numpy as np
import pandas as pd
import pytest

import twindex
from tests.support import clustered, noise_picture, saved
from twindex.errors import InputError
from twindex.progress import Progress
from twindex.sources import SourceOptions, open_source
from twindex.sources.listing import ListingOptions

ROWS = clustered(200, width=8)
IDS = ["007", "NA", "a b"]


class Said(Progress):
    def __init__(self):
        self.text = ""

    def say(self, message):
        self.text += message + "\n"

    warn = say


def keys_by(ids, rows=3, **options):
    features = saved(ids.parent / "features.npy", np.ones((rows, 2), np.float32))
    return open_source(features, SourceOptions(str(ids), **options)).scan().keys


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ids.txt", "007\nNA\na b"),
        ("ids.txt", "\ufeff007\r\nNA \r\n\r\na b\r\n\r\n"),
        ("ids.txt", "# id\r007\rNA\ra b\r"),
        ("ids", "Image ID\n007\nNA\na b\n"),
        ("ids.csv", '"007"\n"NA"\n"a b"\n'),
        ("ids.csv", "Our products\n\nid\n007\nNA\na b\n"),
        ("ids.csv", "0\n007\nNA\na b\n"),
        ("ids.csv", ",0\n0,007\n1,NA\n2,a b\n"),
        ("ids.csv", ",sku\n0,007\n1,NA\n2,a b\n"),
        ("ids.csv", 'caption,ID\n"two\nlines",007\n"x, y",NA\n,a b\n'),
        ("ids.csv", "Our products;\n;\nprice;product_id\n1,5;007\n2;NA\n3;a b\n;\n"),
        ("ids.tsv", "path\tscore\n007\t1\nNA\t2\na b\t3\n"),
    ],
)
def test_text_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert keys_by(tmp_path / name) == IDS


def test_a_line_of_a_plain_list_is_one_id(tmp_path):
    ids = ['a,"b', "id", "c;d,e"]
    (tmp_path / "ids.txt").write_text("\n".join(ids))
    assert keys_by(tmp_path / "ids.txt") == ids


@pytest.mark.parametrize(
    ("name", "write", "keys"),
    [
        ("ids.npy", lambda path: np.save(path, IDS), IDS),
        ("ids.npy", lambda path: np.save(path, np.array(IDS, "S")), IDS),
        ("ids.npy", lambda path: np.save(path, [[0], [2**60 + 1], [5]]), ["0", str(2**60 + 1), "5"]),
        ("ids.txt", lambda path: np.savetxt(path, [0, 12345678901, 5]), ["0", "12345678901", "5"]),
        ("ids.csv", lambda path: pd.Series(IDS).to_csv(path), IDS),
        (
            "ids.csv",
            lambda path: pd.DataFrame({"id": [1, None, 3]}).to_csv(path, index=False),
            ["1.0", "3.0"],
        ),
        ("ids.parquet", lambda path: pd.DataFrame({"sku": IDS}).to_parquet(path), IDS),
        ("ids.parquet", lambda path: pd.DataFrame({"n": [1, 2, 3], "key": IDS}).to_parquet(path), IDS),
    ],
)
def test_files_as_libraries_write_them(tmp_path, name, write, keys):
    write(tmp_path / name)
    assert keys_by(tmp_path / name) == keys


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ids.txt", b"a\nb\n", "ids.txt has 2 ids, but .*features.npy has 3 rows"),
        ("ids.txt", b"id\na\nb\n", "has 2 ids, but .* has 3 rows"),
        ("ids.csv", b"0\n1\n2\n3\n", "has 4 ids, but .* has 3 rows.*If its first line is a title"),
        ("ids.txt", b"", "has 0 ids"),
        ("ids.txt", "a\nb\nc\n".encode("utf-16"), "not UTF-8"),
        ("ids.csv", b"id\n1\n1.23457E+11\n3\n", "line 3: the id 1.23457E.11 is in scientific notation"),
        ("ids.csv", b"id,key\n1,a\n2,b\n3,c\n", "could hold the ids: `id`, `key`"),
        ("ids.csv", b"sku,price\n1,a\n2,b\n3,c\n", "its first row has `sku`, `price`"),
    ],
)
def test_ids_that_cannot_be_trusted_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        keys_by(tmp_path / name)


def test_pickled_ids_are_refused_with_the_way_to_save_them(tmp_path):
    with pytest.raises(InputError, match=r"pickled .* dtype=str"):
        keys_by(saved(tmp_path / "ids.npy", np.array(IDS, object)))


def test_a_title_of_any_kind_can_be_named(tmp_path):
    (tmp_path / "ids.csv").write_text("sku\n007\nNA\na b\n")
    assert keys_by(tmp_path / "ids.csv", key_column="SKU") == IDS


def test_an_empty_line_can_stand_for_a_row(tmp_path):
    (tmp_path / "ids.txt").write_text("a\n\nc\n")
    options = SourceOptions(str(tmp_path / "ids.txt"))
    listing = open_source(saved(tmp_path / "rows.npy", ROWS[:3]), options).scan()
    assert (listing.keys, listing.places.tolist()) == (["a", "c"], [0, 2])
    assert listing.refused == [("row 1", "has no id")]


def test_one_long_file_runs_through_all_parts(tmp_path):
    ids = [f"é{row}" for row in range(140_000)]
    pd.DataFrame({"note": "two\nlines", "id": ids}).to_csv(tmp_path / "ids.csv", encoding="utf-8-sig")
    for name, rows in {"part1": 65_536, "part2": 70_000, "part3": 4464}.items():
        saved(tmp_path / f"{name}.npy", np.ones((rows, 1), np.int8))
    options = SourceOptions(str(tmp_path / "ids.csv"))
    assert open_source(tmp_path, options).scan().keys == ids
    (tmp_path / "part3.npy").rename(tmp_path / "part10.npy")
    with pytest.raises(InputError, match=r"part10.npy comes first by name, but part2.npy by number"):
        open_source(tmp_path, options).scan()


def test_ids_in_the_source_are_no_part_of_it(tmp_path):
    saved(tmp_path / "rows.npy", ROWS[:3])
    assert open_source(tmp_path, SourceOptions(str(saved(tmp_path / "ids.npy", IDS)))).scan().keys == IDS


def test_updates_follow_the_file_of_ids(tmp_path, build, settle):
    rows, ids, index = saved(tmp_path / "rows.npy", ROWS), tmp_path / "ids.txt", tmp_path / "rows.twx"
    names = [f"{row:04}" for row in range(len(ROWS))]
    ids.write_text("\n".join(names))
    settle()
    build(rows, index, ids=ids)
    assert list(build(rows, index).stages) == ["scan"]  # as nothing has changed

    ids.write_text("\n".join([names[1], names[0], "new", *names[3:]]))
    report = build(rows, index)
    assert (report.changed, report.renamed, report.extracted) == (2, 1, 0)
    assert twindex.open(index).search(ROWS[:3], k=1, exact=True).keys.tolist() == [
        ["0001"],
        ["0000"],
        ["new"],
    ]

    with pytest.raises(InputError, match=r"200 of the index's 200 ids .*ids.txt is in the order of the rows"):
        build(saved(rows, ROWS[::-1]), index)
    assert twindex.info(index)["version"] == 2
    build(rows, index, allow_removals=True, progress=(said := Said()))
    assert f"200 ids now have features that other ids had. Check that {ids} is in the order" in said.text
    with pytest.raises(InputError, match=r"ids.txt has 200 ids, but .*rows.npy has 199 rows"):
        build(saved(rows, ROWS[1:]), index)
    noise_picture(tmp_path / "pictures/1.png", 1)
    with pytest.raises(InputError, match=r"--ids is only for .npy files. Run with --ids none"):
        build(tmp_path / "pictures", index)
    assert build(rows, index, ids="none").renamed == 199


def test_an_array_may_be_reordered_only_with_its_ids(tmp_path, build):
    index, names = tmp_path / "named.twx", np.arange(len(ROWS))
    build(ROWS, index, ids=names)
    with pytest.raises(InputError, match="Check that `ids` is in the order of the rows"):
        build(ROWS[::-1], index, ids=names)
    assert not build(ROWS[::-1], index, ids=names[::-1]).published
    assert build(ROWS[::-1], index, ids="none").changed == len(ROWS)
    assert build(ROWS[::-1], index, ids=names[::-1]).changed == len(ROWS)  # the keys were row numbers


@pytest.fixture
def clip_output(tmp_path):
    folder = tmp_path / "embeddings"
    for name in ("img_emb", "text_emb", "metadata"):
        (folder / name).mkdir(parents=True)
    for number, rows in enumerate([range(120), range(120, 200)]):
        saved(folder / f"img_emb/img_emb_{number}.npy", ROWS[rows].astype(np.float16))
        saved(folder / f"text_emb/text_emb_{number}.npy", -ROWS[rows].astype(np.float16))
        columns = {"image_path": [f"{row:09}" for row in rows], "caption": "a cat", "key": list(rows)}
        pd.DataFrame(columns).to_parquet(folder / f"metadata/metadata_{number}.parquet")
    return folder


def test_clip_retrieval_gives_its_images_under_their_paths(clip_output):
    source = open_source(clip_output)
    listing = source.scan()
    assert listing.keys == [f"{row:09}" for row in range(200)]
    assert np.array_equal(source.read(listing.places)[0], ROWS.astype(np.float16))
    assert "taking `img_emb`, with the keys in `metadata`. `text_emb` is left out" in listing.remarks[0]
    metadata = source.list_part(source.first_cursors()[1], ListingOptions()).metadata
    assert metadata.to_pylist()[0] == {"caption": "a cat", "key": 120}

    texts = open_source(clip_output / "text_emb", SourceOptions(str(clip_output / "metadata")))
    assert texts.scan().keys == listing.keys
    numbered = open_source(clip_output, SourceOptions(key_column="none")).scan().keys
    assert numbered[120] == "img_emb/img_emb_1.npy/0"
    (clip_output / "metadata/metadata_1.parquet").unlink()
    with pytest.raises(InputError, match=r"img_emb_1.npy has no file of the same number in `metadata`"):
        open_source(clip_output)
    shutil.rmtree(clip_output / "metadata")
    assert open_source(clip_output).scan().keys == numbered


def test_an_index_that_mixed_images_and_texts_needs_leave_to_drop_the_texts(clip_output, tmp_path, build):
    mixed, index = tmp_path / "mixed", tmp_path / "rows.twx"
    mixed.mkdir()
    for part in clip_output.glob("*_emb/*.npy"):
        shutil.copy(part, mixed)
    assert build(mixed, index).items == 400
    with pytest.raises(InputError, match=r"would remove 200 of the index's 400 items.*--allow-removals"):
        build(clip_output, index, progress=(said := Said()))
    assert "`text_emb` is left out" in said.text
    report = build(clip_output, index, allow_removals=True)
    assert (report.items, report.renamed, report.removed, report.extracted) == (200, 200, 200, 0)
    assert list(build(clip_output, index).stages) == ["scan"]
