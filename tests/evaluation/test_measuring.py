"""`twindex.evaluate` against plain references, and on indexes that could fool it."""

import json

import h5py
import numpy as np
import pytest

import twindex
from tests.support import brute_force, clustered, recall_of, saved, twindex_command, twindex_json
from twindex.evaluation import distances, labels, radii
from twindex.evaluation.balance import balance
from twindex.evaluation.neighbours import recalls
from twindex.evaluation.queries import query_order

RANKINGS = ("distance", "exact", "hamming", "surrogate")


def labelled(path, features, names):
    with h5py.File(path, "w") as file:
        file["features"] = features
        file["labels"] = np.array(names, dtype="S")
    return path


def evaluated(build, folder, features, names=None, **settings):
    source = (
        saved(folder / "x.npy", features) if names is None else labelled(folder / "x.h5", features, names)
    )
    build(source, folder / "x.twx", **settings)
    found = twindex.evaluate(folder / "x.twx")
    json.dumps(found.to_dict(), allow_nan=False)
    return found


def query_places(index):
    order = query_order(index.snapshot)
    return order.places[: order.held_out]


def plain_average_precision(flags):
    return (np.cumsum(flags)[flags] / (np.flatnonzero(flags) + 1)).mean()


@pytest.fixture(scope="module")
def hard(client, tmp_path_factory):
    """An index that misses many neighbours. A third of its items have no label."""
    folder, rng = tmp_path_factory.mktemp("hard"), np.random.default_rng(0)
    features = rng.normal(size=(3000, 24)).astype(np.float32)
    names = np.where(rng.random(3000) < 1 / 3, "", features[:, :4].argmax(axis=1).astype(str))
    source = labelled(folder / "x.h5", features, names)
    twindex.build(source, folder / "x.twx", client=client, hasher="lsh", bits=20, recall=0.5)
    index = twindex.open(folder / "x.twx")
    assert index.keys().tolist() == list(map(str, range(3000)))
    return index, features, names, twindex.evaluate(index)


def test_recall_is_that_of_real_searches_for_as_many_neighbours(hard):
    index, features, _, found = hard
    places = query_places(index)
    true = brute_force(features, features[places], 10)[1][:, 1:]
    nine = recall_of(index.search(features[places], 10).keys.astype(int)[:, 1:], true)
    assert (found.queries, found.held_out) == (750, True)
    assert found.recall == pytest.approx(nine, abs=0.02)
    assert found.recall == pytest.approx(index.recall, abs=0.01)
    assert found.scanned == pytest.approx(index.snapshot.manifest.scanned, rel=0.1)
    assert 0 < found.headline.error < 0.02


def test_the_curve_counts_every_pair_but_a_query_and_itself(hard):
    index, features, _, found = hard
    places, bits = query_places(index), np.unpackbits(index.codes(), axis=1)
    apart = (bits[places, None] != bits).sum(axis=2)
    true = np.take_along_axis(apart, brute_force(features, features[places], 51)[1][:, 1:], axis=1)
    for radius in (0, 4, 9, 20):
        hits = (true <= radius).sum()
        assert found.curve.recall[radius] == pytest.approx(hits / true.size)
        assert found.curve.precision[radius] == pytest.approx(hits / ((apart <= radius).sum() - len(places)))


def test_label_figures_match_plain_rankings_of_the_labelled_items(hard):
    index, features, names, found = hard
    places = [place for place in query_places(index) if names[place]]
    bits, rng = np.unpackbits(index.codes(), axis=1), np.random.default_rng(1)
    measures = {
        "exact": (lambda at: np.square(features - features[at], dtype=float).sum(axis=1), 1e-5),
        "hamming": (lambda at: (bits != bits[at]).sum(axis=1) + rng.random(len(bits)), 0.02),
    }
    for name, (measure, tolerance) in measures.items():
        averages, right, known = [], 0, 0
        for place in places:
            order = np.argsort(measure(place))
            ranked = names[order[order != place]]
            averages.append(plain_average_precision(ranked[ranked != ""] == names[place]))
            right, known = right + (ranked[:20] == names[place]).sum(), known + (ranked[:20] != "").sum()
        quality = found.labels.rankings[name]
        assert quality.mean_average_precision == pytest.approx(np.mean(averages), abs=tolerance / 10)
        assert quality.precision[20] == pytest.approx(right / known, abs=tolerance)
    assert (found.labels.queries, found.labels.items, found.labels.classes) == (
        len(places),
        sum(names != ""),
        4,
    )


@pytest.mark.parametrize("rank", ["distance", "surrogate"])
def test_precision_through_the_table_is_that_of_real_searches(hard, rank):
    index, features, names, found = hard
    places = [place for place in query_places(index) if names[place]]
    rows = index.search(features[places], 21, rank=rank).keys.astype(int)
    ranked = names[np.array([row[row != place][:20] for place, row in zip(places, rows, strict=True)])]
    expected = (ranked == names[places, None]).sum() / (ranked != "").sum()
    assert expected > found.labels.chance + 0.05
    assert found.labels.rankings[rank].precision[20] == pytest.approx(expected, abs=0.002)


def test_tiles_change_nothing_and_the_pairs_are_bounded(hard, monkeypatch):
    index, _, _, found = hard
    monkeypatch.setattr(labels, "_MOST_PAIRS", 120 * len(index))
    whole = twindex.evaluate(index)
    assert whole.labels.queries == 120 < found.labels.queries
    monkeypatch.setattr(distances, "_TILE_VALUES", 7 * len(index))
    monkeypatch.setattr(radii, "_TILE_VALUES", 11 * len(index))
    assert twindex.evaluate(index) == whole


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_constant_codes_and_sorted_labels_give_chance(build, tmp_path, metric):
    # Ranked in storage order, every query would get the first label, and 70% of them would be right.
    names = ["a"] * 420 + ["b"] * 120 + ["c"] * 60
    features = np.tile(clustered(1), (600, 1))
    found = evaluated(build, tmp_path, features, names, metric=metric)
    chance = found.labels.chance
    assert len(np.unique(twindex.open(tmp_path / "x.twx").codes(), axis=0)) == 1
    assert chance == pytest.approx(0.7**2 + 0.2**2 + 0.1**2, abs=0.05)
    for name in RANKINGS:
        quality = found.labels.rankings[name]
        assert list(quality.precision.values()) == pytest.approx([chance] * 4), name
        if name != "surrogate":
            assert quality.mean_average_precision == pytest.approx(chance, abs=0.01), name
    assert found.labels.curve.area == pytest.approx(chance)
    assert found.curve.area == pytest.approx(50 / 599)
    assert found.headline.hamming_recall == pytest.approx(10 / 599)


def test_copies_tie_exactly_wherever_they_are_stored(build, tmp_path):
    # Each point has 30 copies of either label, so no ranking can beat a coin.
    features = np.tile(clustered(7, width=37).astype(np.float64) * 1e-3 + 1e5, (60, 1))
    found = evaluated(build, tmp_path, features, ["a"] * 210 + ["b"] * 210)
    for name in ("distance", "exact", "hamming"):
        assert found.labels.rankings[name].precision[10] == pytest.approx(29 / 59), name
    assert found.recall == 1


def test_a_tie_stands_in_for_the_last_neighbour_only():
    true = np.array([[1.0, 2, 3, 3]] * 3)
    found = np.array([[1.0, 2, 3, 3], [3, 3, 3, 3], [2, 3, 4, 5]])
    assert recalls(found, true).tolist() == [1, 0.5, 0.5]


def test_balance():
    assert balance(np.array([5, 5, 5, 5])).imbalance == 1
    lopsided = balance(np.array([0, 20, 0, 0]))
    assert (lopsided.imbalance, lopsided.empty, lopsided.largest, lopsided.median) == (4, 3, 20, 0)


@pytest.mark.parametrize(("items", "ks"), [(1, []), (2, [1]), (3, [1, 2]), (12, [1, 10, 11])])
def test_tiny_indexes(build, tmp_path, items, ks):
    found = evaluated(build, tmp_path, clustered(items), ["same"] * items)
    assert [(depth.k, depth.recall) for depth in found.depths] == [(k, 1) for k in ks]
    assert found.held_out == (items >= 4)
    assert (found.labels is None) == (items == 1)
    twindex.evaluate(tmp_path / "x.twx", html=tmp_path / "x.html")
    assert (tmp_path / "x.html").read_text().count("<svg") == (5 if ks else 0)


@pytest.mark.parametrize("names", [None, [str(row) for row in range(40)]], ids=["none", "all different"])
def test_without_a_shared_label_there_are_no_label_figures(build, tmp_path, names):
    found = evaluated(build, tmp_path, clustered(40), names)
    assert found.labels is None
    assert found.recall == 1


def test_two_labels_among_many_items_are_enough(build, tmp_path):
    found = evaluated(build, tmp_path, clustered(400), ["pair"] + [""] * 398 + ["pair"])
    assert (found.labels.queries, found.labels.items) == (2, 2)
    assert found.labels.rankings["exact"].precision[1] is None


def test_an_updated_index_and_an_emptied_one(build, tmp_path):
    source, index = tmp_path / "x.h5", tmp_path / "x.twx"
    features = clustered(660)
    names = np.where(features[:, 0] > 0, "up", "down")

    def update(rows):
        with h5py.File(labelled(source, features[rows], names[rows]), "a") as file:
            file["ids"] = np.arange(660)[rows].astype("S")
        build(source, index, allow_removals=True)
        return twindex.evaluate(index)

    update(slice(600))
    found = update(slice(100, 660))
    opened = twindex.open(index)
    assert len(opened.snapshot.manifest.segments) == 2
    assert (found.items, found.labels.items) == (560, 560)
    rows = opened.keys().astype(int)
    queries = rows[query_places(opened)]
    nearest = rows[brute_force(features[rows], features[queries], 11)[1][:, 1:]]
    expected = (names[nearest] == names[queries, None]).mean()
    assert found.labels.rankings["exact"].precision[10] == pytest.approx(expected)

    features[:] = np.nan
    found = update(slice(100, 660))
    assert (found.items, found.queries, found.recall, found.lists.largest) == (0, 0, None, 0)
    assert "needs two or more" in twindex_command("evaluate", index).stdout


def test_a_supervised_hasher_is_said_to_have_seen_the_queries(build, tmp_path, hard):
    features = clustered(200)
    names = np.where(features[:, 0] > 0, "up", "down")
    found = evaluated(build, tmp_path, features, names, hasher="mlh", bits=8, supervised=True)
    assert found.labels.hasher_saw_labels
    assert not hard[3].labels.hasher_saw_labels


def test_the_command(picture_index, tmp_path):
    page = tmp_path / "page.html"
    facts = twindex_json("evaluate", picture_index, "--json", "--html", page)
    assert facts == json.loads(json.dumps(twindex.evaluate(picture_index).to_dict()))
    precision = facts["labels"]["rankings"]["distance"]["precision"]["10"]
    assert precision > 0.8
    assert f"{precision:.3f}" in twindex_command("evaluate", picture_index).stdout
    assert f"<td>{precision:.3f}</td>" in page.read_text()

    refused = twindex_command("evaluate", picture_index, "--html", tmp_path / "no" / "page.html", status=1)
    assert refused.stderr.startswith("Error: cannot write ")  # before any work
