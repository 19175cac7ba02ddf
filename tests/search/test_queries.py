"""Queries from memory and by key, and results as tables."""

import io
import json
import pickle
import subprocess
import sys
import unicodedata

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import twindex
from tests.support import brute_force, clustered, recall_of
from twindex.errors import InputError, UnknownKeyError

ITEMS = np.vstack([clustered(1500), np.tile(clustered(1, seed=5), (30, 1))])  # the last are exact repeats
KEYS = [f"{'ab'[row % 2]}/photo_{row:04}.jpg" for row in range(len(ITEMS))]
KEYS[7], KEYS[8] = unicodedata.normalize("NFD", "café.jpg"), "8"


@pytest.fixture(scope="module")
def path(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"], file["ids"] = ITEMS, KEYS
        file["labels"] = ["few" if row < 3 else "odd" if row % 2 else "" for row in range(len(ITEMS))]
    twindex.build(folder / "x.h5", folder / "x.twx", client=client, hasher="lsh", bits=32)
    return folder / "x.twx"


@pytest.fixture(scope="module")
def index(path):
    return twindex.open(path)


@pytest.fixture(scope="module")
def photos(picture_index):
    return twindex.open(picture_index)


@pytest.fixture(scope="module")
def photo(pictures):
    return min(pictures.rglob("*.jpg"))


def assert_same(found, expected):
    np.testing.assert_array_equal(found.keys, expected.keys)
    np.testing.assert_array_equal(found.distances, expected.distances)


def test_an_image_in_memory_gives_what_its_file_gives(photos, photo, tmp_path):
    large = tmp_path / "large.jpg"  # which is decoded at a smaller scale
    Image.open(photo).resize((1400, 1100)).save(large)
    content, expected = large.read_bytes(), photos.search(large)
    just_written = io.BytesIO()
    just_written.write(content)
    with large.open("rb") as file, Image.open(large) as image:
        forms = [content, bytearray(content), memoryview(content), just_written, file, image]
        for form in forms:
            assert_same(photos.search(form), expected)
        for column in (pd.Series([image]), pd.Series([content])):
            assert_same(photos.search(column), expected)
        mixed = photos.search(iter([large, *forms]), thumbnails=True)
        assert (file.tell(), just_written.tell(), image.size) == (0, len(content), (1400, 1100))
        assert photos.search(image.convert("RGB"), k=1).keys[0, 0] == expected.keys[0, 0]
    assert mixed.queries == [str(large), *(f"image {at}" for at in range(1, 5)), str(large), str(large)]
    np.testing.assert_array_equal(mixed.distances, expected.distances.repeat(7, axis=0))
    assert {thumbnail.width for thumbnail in mixed.thumbnails} == {192}
    with subprocess.Popen(["cat", large], stdout=subprocess.PIPE) as piped:
        assert_same(photos.search(piped.stdout), expected)


@pytest.mark.parametrize("mode", Image.MODES)
def test_an_image_of_any_mode_is_a_query(photos, photo, tmp_path, mode):
    via = {"La": "LA", "RGBa": "RGBA", "PA": "P"}.get(mode, "I" if mode.startswith("I;") else "RGB")
    image = Image.open(photo).convert(via).convert(mode)
    before, saved_as = (
        image.tobytes(),
        {"La": "LA", "RGBa": "RGBA", "HSV": "RGB", "YCbCr": "RGB", "I;16N": "I"},
    )
    image.convert(saved_as.get(mode, mode)).save(tmp_path / "x.tiff")
    assert_same(photos.search(image), photos.search(tmp_path / "x.tiff"))
    assert image.tobytes() == before


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif"])
def test_an_image_is_turned_upright_once(photos, photo, tmp_path, suffix):
    exif, file = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[274] = 6
    Image.open(photo).transpose(Image.Transpose.ROTATE_90).save(file, exif=exif.tobytes(), quality=95)
    expected = photos.search(file)
    assert photo.as_posix().endswith(expected.keys[0, 0])
    with Image.open(io.BytesIO(file.read_bytes())) as image:
        assert_same(photos.search(image), expected)
        for form in (image.convert("RGB"), image, ImageOps.exif_transpose(image)):
            # Once it is loaded, a JPEG can no longer be decoded at the small scale of its file's search.
            found = photos.search(form)
            assert found.keys[0, 0] == expected.keys[0, 0]
            np.testing.assert_allclose(found.distances, expected.distances, atol=0.03 * (suffix == "jpg"))


def test_what_is_no_image_is_refused(photos, photo, index):
    with Image.open(photo) as closed, photo.open("rb") as closed_file:
        pass
    width = photos.snapshot.manifest.segments[0].array("features").shape[1]
    for query, cause in [
        (b"x" * width, "image 0: not an image"),
        ([photo, photo.read_bytes()[:900]], "image 1: the file is cut short"),
        (b"", "the file is empty"),
        (closed, "closed before its pixels were read"),
        (closed_file, "mode 'rb'"),
        (io.StringIO("text"), "mode 'rb'"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        ([photo, np.ones(width)], "mix images"),
        ([np.ones(width), photo], "mix images"),
        (np.zeros((8, 8, 3), np.uint8), "fromarray"),
    ]:
        with pytest.raises(InputError, match=cause):
            photos.search(query)
    with pytest.raises(InputError, match="built from features"):
        index.search(b"x" * ITEMS.shape[1])


def test_tensors_and_long_doubles_are_queries(index):
    for rows in (ITEMS[4], ITEMS[4:6]):
        assert_same(index.search(rows.astype(np.longdouble)), index.search(rows))
    torch = pytest.importorskip("torch")
    rounded = torch.tensor(ITEMS[4:6], requires_grad=True).bfloat16()
    for form in (rounded, list(rounded)):
        assert_same(index.search(form), index.search(rounded.detach().float().numpy()))


def test_a_nan_query_is_named_whatever_the_filter(index):
    with pytest.raises(InputError, match="query 0 holds NaN"):
        index.search(ITEMS[0] * np.nan, label=iter(["odd"]), where=iter(["key=b/*"]))


@pytest.mark.parametrize("cache_bytes", [None, 60_000])
def test_an_item_is_left_out_of_its_own_results(path, cache_bytes):
    index = twindex.open(path, cache_bytes=cache_bytes)
    distances, rows = (each[:, 1:] for each in brute_force(ITEMS, ITEMS[:60], 6))
    exact, batch = index.search_keys(KEYS[:60], 5, exact=True), index.search_keys(np.array(KEYS[:60]), 5)
    np.testing.assert_array_equal(exact.keys, np.array(KEYS)[rows])
    np.testing.assert_allclose(exact.distances, distances)
    assert (exact.queries, recall_of(batch.keys, exact.keys) >= 0.95) == (KEYS[:60], True)
    np.testing.assert_array_equal([index.search_keys(key, 5).keys[0] for key in KEYS[:60]], batch.keys)


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"rank": "hamming"}, {"rank": "surrogate"}])
def test_an_item_among_exact_repeats_still_gets_k_others(index, options):
    for key in (KEYS[1500], KEYS[1502], KEYS[-1]):
        (found,) = index.search_keys(key, 5, **options).keys.tolist()
        assert (len(set(found)), key in found) == (5, False)
        if "rank" not in options:
            assert found == [other for other in KEYS[1500:] if other != key][:5]
    assert index.search_keys(KEYS[0], 9999, **options).keys.shape == (1, len(KEYS) - 1)


def test_a_filter_narrows_the_results_of_a_key_and_not_the_key(index):
    assert index.search_keys(KEYS[9], label="few").keys.shape == (1, 3)
    assert index.search_keys(KEYS[:2], label="few").keys.shape == (2, 2)
    for rank, farthest in ("distance", np.inf), ("hamming", 2**31 - 1):
        both = index.search_keys([KEYS[0], KEYS[9]], label="few", rank=rank)
        assert (both.keys.shape, both.keys[0, 2], both.distances[0, 2]) == ((2, 3), None, farthest)
        real = [both.keys[0, :2].tolist(), both.keys[1].tolist()]
        assert list(map(sorted, real)) == [sorted(KEYS[1:3]), sorted(KEYS[:3])]
        assert [keys.tolist() for keys in both.up_to(np.inf).keys] == real
        assert [[each["key"] for each in record["results"]] for record in both.records("label")] == real
        assert both.to_arrow()["key"].to_pylist() == real[0] + real[1]
    assert index.search_keys(KEYS[0], where={"key": KEYS[0]}).keys.shape == (1, 0)
    assert index.search_keys([]).keys.shape == (0, 10)


def test_a_radius_round_an_item_leaves_it_out(index):
    rows = [3, 4, 1501]
    near = index.within_keys([KEYS[row] for row in rows], 3, label="odd")
    for row, found, every in zip(
        rows, near.keys, index.within(ITEMS[rows], 3, label="odd").keys, strict=True
    ):
        assert found.tolist() == [key for key in every if key != KEYS[row]]
    assert near.distances[2][:14].tolist() == [0] * 14


def test_a_key_may_be_spelt_in_other_ways(index):
    assert_same(index.search_keys(["café.jpg", 8]), index.search_keys(KEYS[7:9]))
    with pytest.raises(InputError, match="a key must be a string, not bytes"):
        index.search_keys(b"8")


@pytest.mark.parametrize(
    "given", ["a/photo_0123.jpg", "b/photo_0123.png", "B/PHOTO_0123.JPG", "/data/b/photo_0123.jpg", "_0123"]
)
def test_an_unknown_key_names_near_ones(index, given):
    with pytest.raises(UnknownKeyError, match=r"did you mean .*'b/photo_0123\.jpg'"):
        index.search_keys(given)


@pytest.mark.parametrize("given", ["", "zzz" * 9999, "\udce9\ud800"], ids=["empty", "long", "not UTF-8"])
def test_a_key_like_no_other_gets_examples(index, given):
    with pytest.raises(UnknownKeyError, match=r"its keys look like 'a/photo_0000\.jpg'"):
        index.search_keys(given)


def test_max_distance_keeps_the_results_up_to_it(index):
    hits = index.search(ITEMS[:9])
    limit = hits.distances[3, 4]
    near = index.search(ITEMS[:9], max_distance=limit)
    assert [keys.tolist() for keys in near.keys] == [
        keys[distances <= limit].tolist() for keys, distances in zip(hits.keys, hits.distances, strict=True)
    ]
    assert len(near.keys[3]) == 5
    assert [len(keys) for keys in index.search_keys([KEYS[0], KEYS[-1]], 99, max_distance=0).keys] == [0, 29]
    for wrong in (np.nan, "1", True):
        with pytest.raises(InputError, match="max_distance must be a number"):
            index.search(ITEMS[0], max_distance=wrong)


def test_results_become_a_row_for_each_pair(index):
    labels = dict(zip(index.keys(), index.labels(), strict=True))
    for found in (index.search(ITEMS[:4], 3), index.within(ITEMS[:4], 2), index.search_keys(KEYS[:4], 3)):
        expected = [
            {
                "query": query,
                "rank": rank,
                "key": key,
                "distance": far,
                "label": labels[key] or None,
                "version": 1,
            }
            for query, keys, distances in zip(
                found.queries or range(4), found.keys, found.distances, strict=True
            )
            for rank, (key, far) in enumerate(zip(keys, distances, strict=True), 1)
        ]
        assert (found.version, found.to_arrow().to_pylist()) == (1, expected)
        assert pickle.loads(pickle.dumps(found)).to_arrow() == found.to_arrow()
        records = json.loads(json.dumps(found.records("LABEL")))
        assert found.records(np.array(["key", "label"])) == records
        assert [result for record in records for result in record["results"]] == [
            {name: row[name] for name in ("key", "distance", "label")} for row in expected
        ]
    schema = index.search(ITEMS[:4]).to_arrow().schema
    for empty in (index.search(ITEMS[:0]), index.within(ITEMS[:0], 2), index.search(ITEMS[0], where="key=x")):
        assert empty.to_arrow() == schema.empty_table()


def test_a_plain_search_does_without_pyarrow(path):
    script = (
        "import sys, twindex; from twindex.cli.search import search; index = twindex.open(sys.argv[1]);"
        "index.search([[1.0] * 24], label='odd').records(); search(sys.argv[1], key=['8'], as_json=True);"
        "sys.exit(bool({'pyarrow', 'torch'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, stdout=subprocess.DEVNULL)
