"""Collections too small to train or calibrate on are indexed without a numerical warning."""

import warnings

import numpy as np
import pytest

import twindex
from tests.support import clustered, noise_picture, saved

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def strict_workers(client):
    def raise_warnings():
        warnings.simplefilter("error", RuntimeWarning)

    def restore():
        warnings.filters.remove(("error", None, RuntimeWarning, None, 0))

    client.run(raise_warnings)
    yield client
    client.run(restore)


@pytest.mark.parametrize("seeds", [[0], [0, 1], [0, 0, 0]], ids=["one", "two", "identical"])
@pytest.mark.parametrize("kind", ["images", "features"])
def test_a_tiny_collection_builds_without_warnings(tmp_path, strict_workers, kind, seeds):
    if kind == "images":
        source = tmp_path / "pictures"
        queries = [noise_picture(source / f"{number}.png", seed) for number, seed in enumerate(seeds)]
    else:
        queries = clustered(2)[seeds]
        source = saved(tmp_path / "rows.npy", queries)
    assert twindex.build(source, tmp_path / "x.twx", client=strict_workers).items == len(seeds)
    assert np.all(twindex.open(tmp_path / "x.twx").search(queries, k=1).distances < 1e-4)
