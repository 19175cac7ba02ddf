import numpy as np
import pytest

from twindex.copies import postings
from twindex.copies.grouping import families
from twindex.copies.postings import LEADS, NO_LEAD, TABLES, find_leads, lead_items, merge_leads


def random_sketches(count, rng):
    return rng.integers(1 << 64, size=(count, 4, 4), dtype=np.uint64)


def flipped(sketches, share, rng):
    flips = np.packbits(rng.random((*sketches.shape[:2], 256)) < share, axis=2).view(np.uint64)
    return sketches ^ flips


def all_pairs_leads(sketches):
    leads = np.full((len(sketches), LEADS), NO_LEAD)
    for item in range(1, len(sketches)):
        words = np.bitwise_count(sketches[:item, :, None] ^ sketches[item]).astype(np.int64)
        gaps = (words.sum(axis=3) - words.max(axis=3)).min(axis=(1, 2))
        near = np.flatnonzero(gaps <= 40)
        best = np.sort(gaps[near] << 32 | near)[:LEADS]
        leads[item, : len(best)] = best
    return leads


def test_leads_are_those_of_all_pairs():
    rng = np.random.default_rng(0)
    sketches = rng.permutation(flipped(np.repeat(random_sketches(100, rng), 5, axis=0), 0.02, rng))
    expected = all_pairs_leads(sketches)
    assert (expected != NO_LEAD).sum() == 100 * (1 + 2 + 3 + 3)
    assert np.array_equal(find_leads(sketches, range(TABLES)), expected)


def test_tables_may_be_shared_out_in_any_way():
    rng = np.random.default_rng(1)
    sketches = flipped(np.repeat(random_sketches(20, rng), 40, axis=0), 0.08, rng)
    merged = np.full((len(sketches), LEADS), NO_LEAD)
    for tables in (range(7, 12), range(2), range(2, 7)):
        merge_leads(merged, np.arange(len(sketches)), find_leads(sketches, tables))
    assert np.array_equal(merged, find_leads(sketches, range(12)))
    assert not np.array_equal(merged, find_leads(sketches, range(2)))


def test_a_spoiled_word_and_another_view_do_not_hide_a_copy(monkeypatch):
    monkeypatch.setattr(postings, "_SLAB", 1000)
    rng = np.random.default_rng(2)
    sketches = random_sketches(10_000, rng)
    sketches[-100:, 0] = flipped(sketches[:100], 0.02, rng)[:, 1]
    sketches[np.arange(-100, 0), 0, np.arange(100) % 4] = random_sketches(100, rng)[:, 0, 0]
    leads = lead_items(find_leads(sketches, range(TABLES)))
    assert np.array_equal(leads[-100:, 0], np.arange(100))
    assert (leads >= 0).sum() == 100


def test_a_crowd_of_copies_is_joined_up_by_a_few_leads_each():
    rng = np.random.default_rng(3)
    cliques = flipped(np.repeat(random_sketches(1, rng), 50, axis=0), 0.01, rng)
    sketches = rng.permutation(np.repeat(cliques, 100, axis=0))
    leads = lead_items(find_leads(sketches, range(TABLES)))
    assert not families(len(sketches), np.nonzero(leads >= 0)[0], leads[leads >= 0]).any()


@pytest.mark.parametrize(("rows", "found"), [(2, True), (4, False)])
def test_simple_sketches_must_agree_more_closely(rows, found):
    """Stripes, narrow or wide, whose ends the second sketch lacks."""
    grids = np.tile((np.arange(16) // rows % 2 == 0)[:, None], (2, 1, 16))
    grids[1, :, 12:] = False
    edges = sum(np.count_nonzero(np.diff(grids, axis=axis)) for axis in (1, 2))
    words = np.packbits(grids.reshape(2, 1, 256), axis=2, bitorder="little").view(np.uint64)
    gaps = np.bitwise_count(words[0] ^ words[1])
    assert (7 * int(gaps.sum() - gaps.max()) <= edges) == found
    assert (lead_items(find_leads(np.repeat(words, 4, axis=1), range(TABLES)))[1, 0] == 0) == found


def test_empty_sketches_are_not_filed():
    assert (find_leads(np.zeros((10, 4, 4), np.uint64), range(TABLES)) == NO_LEAD).all()
