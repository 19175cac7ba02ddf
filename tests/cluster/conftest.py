from contextlib import ExitStack

import pytest

import twindex
from tests.cluster.parts import BRIEF, ROOT, DaskCluster, without_twindex


@pytest.fixture(scope="session")
def corel(data, client, tmp_path_factory):
    """COREL-1k, and its index from local workers, to compare other clusters' with."""
    index = tmp_path_factory.mktemp("corel") / "local.twx"
    twindex.build(data / "corel1k", index, client=client, **BRIEF)
    return data / "corel1k", index


@pytest.fixture
def dask_cluster(tmp_path):
    """A scheduler with no workers yet. It cannot import twindex, and need not."""
    with ExitStack() as stack:
        yield DaskCluster(stack, tmp_path / "dask", PYTHONPATH=without_twindex(tmp_path / "bare"))


@pytest.fixture(autouse=True)
def _workers_find_test_tasks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
