"""Random histories of an index, beside a dictionary that does the same."""

import random

import numpy as np
import pytest

import twindex
from tests.support import brute_force, noise_picture
from twindex import descriptors
from twindex.errors import StoreError
from twindex.images import decode


def features(paths):
    classic = descriptors.load("classic", {})
    pictures = []
    for path in paths:
        with path.open("rb") as file:
            pictures.append(decode(file, classic.side))
    return classic.describe(pictures).astype(np.float16)  # as they are stored


@pytest.mark.parametrize("seed", range(3))
def test_the_index_follows_the_model(build, tmp_path, seed):
    rng, folder, path = random.Random(seed), tmp_path / "in", tmp_path / "x.twx"
    known = features([noise_picture(tmp_path / f"all/{content}.png", content) for content in range(90)])
    source, published, collected = {}, {}, set()  # key -> content; version -> such a dictionary

    def put(key):
        source[key] = rng.randrange(len(known))  # so some content repeats, and some comes back
        noise_picture(folder / key, source[key])

    def new_key():
        return f"{rng.choice('abc')}/{rng.getrandbits(40)}.png"

    for _ in range(40):
        put(new_key())
    actions = ["add", "edit", "delete", "rename", "rollback", "gc"] * 2
    for action in ["add", *rng.sample(actions, len(actions))]:
        some = rng.sample(sorted(source), min(len(source) - 1, rng.choice([1, 3, 15])))
        current = published[max(published)] if published else {}
        if action == "gc":
            collected |= set(twindex.gc(path, keep=rng.randint(1, 3), grace_hours=0).versions)
        elif action == "rollback":
            target = rng.choice(sorted(published))
            if target in collected:
                with pytest.raises(StoreError, match="removed by gc"):
                    twindex.rollback(path, target)
            else:
                published[twindex.rollback(path, target)] = published[target]
        else:
            for key in some:
                if action in ("add", "edit"):
                    put(key if action == "edit" else new_key())
                elif action == "delete":
                    del source[key]
                    (folder / key).unlink()
                else:
                    source[name := new_key()] = source.pop(key)
                    (folder / name).parent.mkdir(exist_ok=True)
                    (folder / key).rename(folder / name)
            report = build(folder, path, allow_removals=True)
            assert report.published == (source != current)
            assert report.added + report.renamed == len(source.keys() - current.keys())
            assert report.removed + report.renamed == len(current.keys() - source.keys())
            assert report.changed == sum(source.get(key, old) != old for key, old in current.items())
            assert report.extracted <= sum(content not in current.values() for content in source.values())
            published[report.version] = dict(source)

        assert twindex.verify(path).whole == sorted(published.keys() - collected)
        for version in {max(published), rng.choice(sorted(published.keys() - collected))}:
            check(twindex.open(path, version), published[version], known)


def check(index, model, known):
    keys = index.keys()
    assert sorted(keys) == sorted(model)
    vectors = index.snapshot.models.vectors(known)
    stored = index.snapshot.columns.read("vectors")
    np.testing.assert_allclose(stored, vectors[[model[key] for key in keys]], atol=1e-6)
    distances, rows = brute_force(stored, vectors, 5)
    exact = index.search(known, 5, exact=True)
    np.testing.assert_array_equal(exact.keys, keys[rows])
    np.testing.assert_allclose(exact.distances, distances, atol=1e-6)
    # Every distance is that to the key's present content, so no old content was returned.
    hits = index.search(known, 5)
    present = vectors[np.vectorize(model.get)(hits.keys)]
    np.testing.assert_allclose(hits.distances, np.linalg.norm(present - vectors[:, None], axis=2), atol=1e-5)
    by_code = index.search(known[list(model.values())], 1, rank="hamming")
    assert by_code.distances.max() == 0
    assert set(by_code.keys[:, 0]) <= set(model)
