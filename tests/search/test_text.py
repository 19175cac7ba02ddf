"""Search by text, and the model's own distances: a tiny CLIP for the rules, and SigLIP once."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import twindex
from tests.models import SQUARE, both_towers, image_processor, needs_extra, opened, save, save_clip, unit
from tests.support import clustered, noise_picture, saved, twindex_command
from twindex.cli import app
from twindex.errors import InputError

PHRASES = ["a red tulip", "=1+1 <b>&", "two\nlines\x1b[2J"]


@pytest.fixture(scope="module")
def clip(client, tmp_path_factory):
    """The index, its pictures, and plain transformers' embeddings of them and of PHRASES."""
    folder = tmp_path_factory.mktemp("clip")
    paths = [noise_picture(folder / f"in/{'ab'[at // 40]}/{at:02}.png", at) for at in range(80)]
    embeddings = both_towers(*save_clip(folder / "model"), paths, PHRASES)
    method = {"descriptor": f"hf:{folder}/model", "hasher": "lsh", "labels": "folders", "metric": "cosine"}
    twindex.build(folder / "in", folder / "x.twx", client=client, **method)
    return folder / "x.twx", paths, *embeddings


def search(*arguments):
    """The command in this process, which has the model loaded."""
    result = CliRunner().invoke(app, ["search", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_nearest(hits, distances, among=slice(None)):
    """`distances` are the true (queries, pictures). Near ties may come in either order."""
    numbers = np.array([[int(key[2:4]) for key in keys] for keys in hits.keys.tolist()])
    np.testing.assert_allclose(hits.distances, np.take_along_axis(distances, numbers, axis=1), atol=5e-4)
    np.testing.assert_allclose(hits.distances, np.sort(distances[:, among])[:, : numbers.shape[1]], atol=5e-4)


@needs_extra
def test_phrases_and_pictures_get_the_models_own_cosine(clip):
    path, paths, images, texts = clip
    index = twindex.open(path)
    hits = index.search_text(PHRASES)
    assert (hits.queries, hits.keys.shape) == (PHRASES, (3, 10))
    assert_nearest(hits, 1 - texts @ images.T)
    assert np.array_equal(index.search_text(PHRASES[1]).distances, hits.distances[1:2])
    assert index.search_text([], 3).keys.shape == (0, 3)
    assert_nearest(index.search(paths[:2], exact=True), 1 - images[:2] @ images.T)

    labelled = index.search_text(PHRASES, 100, label="b")
    assert labelled.keys.shape == (3, 40)
    assert_nearest(labelled, 1 - texts @ images.T, slice(40, None))
    near = index.search_text(PHRASES, 100, where="key=b/*", max_distance=labelled.distances[0, 4])
    assert (near.text, near.keys[0].tolist()) == (True, labelled.keys[0, :5].tolist())


@needs_extra
def test_a_supervised_l2_index_ranks_phrases_in_the_models_space_after_an_update(clip, build, tmp_path):
    path, _, images, texts = clip
    source, index = (
        shutil.copytree(path.parent / "in", tmp_path / "in"),
        shutil.copytree(path, tmp_path / "x"),
    )
    (source / "b/79.png").unlink()
    build(source, index, metric="l2", supervised=True, hasher="mlh", bits=8)
    assert_nearest(twindex.open(index).search_text(PHRASES, 80), np.sqrt(2 - 2 * texts @ images[:79].T))
    picture, phrase = json.loads(search(index, source / "a/00.png", "--text", "sea", "--json"))
    assert [type(each["results"][0]["distance"]) for each in (picture, phrase)] == [int, float]


@needs_extra
@pytest.mark.parametrize(
    ("phrase", "reason"),
    [
        ("", "is empty"),
        (" \n", "is empty"),
        ("x" * 39, "has 41 tokens, and the model reads at most 40"),
        ("x" * 1_000_000, "has 1,000,000 characters"),
        ("caf\udce9", "not UTF-8"),
        ("<|endoftext|>", "can read nothing"),
        (b"bytes", "must be a string"),
        (None, "must be a string"),
    ],
    ids=range(8),
)
def test_a_bad_phrase_is_refused(clip, phrase, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        twindex.open(clip[0]).search_text(["x" * 38, phrase])
    assert len(str(refusal.value)) < 300


@needs_extra
def test_phrases_stay_text_beside_a_picture_in_every_format(clip, tmp_path):
    path, paths, *_ = clip
    asked = [path, paths[3], "-k", 2, *(f"--text={phrase}" for phrase in PHRASES)]
    answers = json.loads(search(*asked, "--json", "--html", tmp_path / "x.html"))
    assert [each["query"] for each in answers] == [str(paths[3]), *PHRASES]
    assert answers[0]["results"][0] == {"key": "a/03.png", "distance": pytest.approx(0, abs=1e-6)}
    assert "two\\nlines\\x1b[2J\n" in search(*asked)
    cells = [row[0] for row in csv.reader(io.StringIO(search(*asked, "--format=csv")))]
    assert cells[3::2] == ["a red tulip", "'=1+1 <b>&", "two\nlines\\x1b[2J"]
    page = (tmp_path / "x.html").read_text()
    assert (page.count("<section>"), page.count("<img "), page.count("blank phrase")) == (4, 9, 3)
    assert "=1+1 &lt;b&gt;&amp;" in page


def test_the_command_says_what_a_phrase_needs(picture_index, build, tmp_path):
    build(saved(tmp_path / "x.npy", clustered(50)), tmp_path / "x.twx")
    with pytest.raises(InputError, match=r"from features, and has no text model.*--descriptor siglip"):
        twindex.open(tmp_path / "x.twx").search_text("sea")
    assert "--descriptor siglip" in twindex_command("search", picture_index, "--text=sea", status=1).stderr
    for options in (["--text=sea", "--radius=3"], ["--text=sea", "--rank=hamming"], []):
        assert "--text" in twindex_command("search", picture_index, *options, status=2).stderr


@needs_extra
def test_a_model_without_a_text_tower_is_reduced_only_under_l2(build, tmp_path):
    model, processor = save(tmp_path / "model", "ViTModel", seed=1), image_processor("ViT", **SQUARE)
    processor.save_pretrained(tmp_path / "model")
    paths = [noise_picture(tmp_path / f"in/a/{at:02}.png", at) for at in range(12)]
    build(tmp_path / "in", tmp_path / "x.twx", descriptor=f"hf:{tmp_path}/model")
    assert twindex.open(tmp_path / "x.twx").snapshot.models.reduction
    assert build(tmp_path / "in", tmp_path / "x.twx", metric="cosine").extracted == 0
    own = unit(model(**processor(images=opened(paths), return_tensors="pt")).pooler_output)
    assert_nearest(twindex.open(tmp_path / "x.twx").search(paths, exact=True), 1 - own @ own.T)
    with pytest.raises(InputError, match="has no text model"):
        twindex.open(tmp_path / "x.twx").search_text("sea")


@needs_extra
def test_siglip_tells_photographs_apart_by_their_names(data):
    from twindex import descriptors
    from twindex.images import Picture

    images = opened(min((data / "corel1k" / name).iterdir()) for name in ("buses", "flowers", "horses"))
    siglip = descriptors.fit("siglip", [], 0)
    features = siglip.describe([Picture(image, *image.size) for image in images])
    cosines = (
        siglip.describe_text(["a photo of a bus", "a photo of a flower", "a photo of horses"]) @ features.T
    )
    assert cosines.diagonal().min() > cosines[~np.eye(3, dtype=bool)].max() + 0.03


def test_a_table_prints_rounding_as_zero_and_a_real_small_distance_as_it_is(build, tmp_path):
    def printed(items, metric):
        build(saved(tmp_path / f"{metric}.npy", items), tmp_path / metric, metric=metric)
        table = search(tmp_path / metric, tmp_path / f"{metric}.npy", "-k", 2, "--exact")
        return [line.split()[1] for line in table.splitlines() if line.startswith(" ") and "rank" not in line]

    items = clustered(40).astype("f8")
    items[1] = items[0] + 1e-9 * items[2]
    cosines, lengths = printed(items, "cosine"), printed(1e-32 * items, "l2")
    assert set(cosines[::2]) == set(lengths[::2]) == {"0.0000"}
    assert 0 < float(cosines[1]) < 1e-17
    assert all(0 < float(each) < 1e-30 for each in lengths[1::2])
