import numpy as np

from twindex.copies import grouping
from twindex.copies.comparison import THRESHOLD, distance
from twindex.copies.grouping import families, split
from twindex.copies.ranking import best_first, distinct


def fading(textures, steps):
    """Frames that fade through several pictures, each close to the one before."""
    shares = np.linspace(0, 1, steps, endpoint=False)[:, None, None]
    ends = textures(6)
    return np.concatenate([(1 - shares) * ends[at] + shares * ends[at + 1] for at in range(5)]).astype(
        np.uint8
    )


def split_chain(frames):
    items = np.arange(len(frames))
    return split(items, 0 * items, items[:, None] - 1, np.ones((len(items), 2)), frames, THRESHOLD)


def test_a_family_is_named_by_its_best_item():
    assert families(7, np.array([5, 3, 6]), np.array([3, 1, 2])).tolist() == [0, 1, 2, 1, 4, 1, 2]


def test_a_chain_is_split_as_trying_every_keeper_would(textures):
    frames = fading(textures, 12)
    expected = []
    for item, frame in enumerate(frames):
        near = (
            keeper for keeper in sorted(set(expected)) if distance(frames[keeper], frame, True) <= THRESHOLD
        )
        expected.append(next(near, item))
    keepers, distances = split_chain(frames)
    assert keepers.tolist() == expected
    assert 5 < len(set(expected)) < len(frames) / 2
    for item in np.flatnonzero(keepers != np.arange(len(frames))):
        assert distances[item] == distance(frames[keepers[item]], frames[item], True)


def test_a_long_chain_takes_a_few_comparisons_an_item(textures, monkeypatch):
    calls = []
    monkeypatch.setattr(grouping, "distance", lambda *pair: calls.append(1) or distance(*pair))
    frames = textures(100)
    assert split_chain(frames)[0].tolist() == list(range(100))
    assert len(calls) <= 5 * 100


def test_families_in_one_lot_stay_apart(textures):
    items, heads, leads = np.array([2, 5, 7, 9]), np.array([2, 5, 2, 5]), np.array([[-1], [2], [5], [3]])
    keepers, _ = split(items, heads, leads, np.ones((4, 2)), np.repeat(textures(1), 4, axis=0), THRESHOLD)
    assert keepers.tolist() == [2, 5, 2, 5]


def test_files_rank_before_links_then_by_pixels_then_by_key():
    links = np.array([True, False, False, False, False])
    sizes = np.array([[90_000, 90_000], [10, 10], [65_536, 65_536], [20, 5], [5, 20]], np.uint32)
    assert best_first(links, sizes, np.array([1, 9, 9, 3, 9])).tolist() == [2, 3, 1, 4, 0]


def test_the_best_of_identical_items_stands_for_them():
    hashes = np.zeros((5, 16), np.uint8)
    hashes[:, 15] = [1, 0, 1, 2, 0]
    ranked, places = distinct(hashes, np.array([4, 2, 0, 3, 1]))
    assert (ranked.tolist(), places.tolist()) == ([4, 2, 3], [1, 0, 1, 2, 0])
