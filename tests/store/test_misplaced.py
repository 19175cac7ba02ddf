"""A whole, undamaged shard in the wrong place, as a mixed-up restore leaves it, is never served or copied."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import twindex
from tests.support import clustered, saved
from twindex.errors import DamageError


def swap(one, other):
    first, second = one.read_bytes(), other.read_bytes()
    assert len(first) == len(second) and first != second
    one.write_bytes(second)
    other.write_bytes(first)


@pytest.fixture(scope="module")
def whole(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("misplaced")
    twindex.build(saved(folder / "x.npy", clustered(9000)), folder / "x.twx", client=client, hasher="lsh")
    return folder / "x.twx"


@pytest.fixture
def index(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "x.twx")


@pytest.mark.parametrize(
    ("array", "how"),
    [("features", {"exact": True}), ("features", {}), ("lists", {}), ("codes", {"rank": "hamming"})],
)
def test_a_search_notices_swapped_shards(index, array, how):
    opened = twindex.open(index)  # before the swap, which must not matter
    swap(*sorted(index.glob(f"data/*/*/{array}/c.*"))[:2])
    with pytest.raises(DamageError, match=rf"{array}/c\..* holds data that belongs elsewhere"):
        opened.search(clustered(500), **how)


def test_the_same_shard_of_another_index_is_noticed(build, index, tmp_path):
    build(saved(tmp_path / "y.npy", clustered(9000)), tmp_path / "y.twx")
    swap(*(next(each.glob("data/*/items/keys/c.0")) for each in (index, tmp_path / "y.twx")))
    with pytest.raises(DamageError, match="belongs elsewhere"):
        twindex.open(index).keys()


def test_an_update_does_not_launder_swapped_shards(build, index, tmp_path):
    swap(*sorted(index.glob("data/*/items/features/c.*"))[:2])
    with pytest.raises(DamageError, match="belongs elsewhere"):
        build(saved(tmp_path / "x.npy", np.vstack([clustered(9000), clustered(3000, seed=1)])), index)
    twindex.gc(index, keep=1, grace_hours=0)
    assert (twindex.info(index)["version"], len(twindex.verify(index).faults)) == (1, 2)


def test_format_1_is_checked_against_its_manifest(client, tmp_path):
    index = shutil.copytree(Path(__file__).parents[1] / "formats/format-1/features.twx", tmp_path / "x.twx")
    swap(*sorted(index.glob("data/*/encoded-0/codes/c.*"))[:2])
    with pytest.raises(DamageError, match=r"codes/c\.0\.0 fails its checksum"):
        twindex.open(index).codes()
    shard = min(index.glob("data/*/items/stamps/c.0"))
    shutil.copy(shard.with_name("c.1"), shard)
    with pytest.raises(DamageError, match=r"stamps/c\.0"):
        twindex.compact(index, client=client)
