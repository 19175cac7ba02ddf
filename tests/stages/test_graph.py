"""The graph of a build, as a real scheduler receives it."""

import time
from itertools import pairwise

import pytest
from dask.utils import key_split
from distributed import SchedulerPlugin

import twindex
from tests.support import noise_picture


@pytest.fixture
def graph(client):
    """A function that gives each task's key and dependencies, for all tasks since it was last called."""

    class Recorder(SchedulerPlugin):  # nested, so that it is sent as code
        name = "recorder"

        def __init__(self):
            self.edges = {}

        def update_graph(self, scheduler, *, tasks, **details):
            for key in tasks:
                self.edges.setdefault(key, [each.key for each in scheduler.tasks[key].dependencies])

    def take(dask_scheduler):
        recorder = dask_scheduler.plugins["recorder"]
        edges, recorder.edges = recorder.edges, {}
        return edges

    client.register_plugin(Recorder())
    yield lambda: client.run_on_scheduler(take)
    client.unregister_scheduler_plugin("recorder")


def name_of(key):
    return key.rpartition("-")[0]


def before(edges, name):
    """The names of all tasks that those of this name depend on, directly or not."""
    unvisited, seen = [key for key in edges if name_of(key) == name], set()
    assert unvisited, f"no task is called {name}"
    while unvisited:
        new = set(edges[unvisited.pop()]) - seen
        seen |= new
        unvisited += new
    return {name_of(key) for key in seen}


def test_stages_are_named_tasks_that_depend_on_each_other(client, graph, pictures, tmp_path):
    twindex.build(pictures, tmp_path / "x.twx", client=client)
    edges = graph()
    chain = ["scan-list0", "compare-keys", "plan-decide", "extract", "sample", "reduce", "fitness-pso-round1"]
    chain += ["fitness-pso-round2", "fitness-ga-round1", "fitness-ga-round2", "fitness-weights", "encode"]
    chain += ["table", "calibrate-scan", "calibrate-probe"]
    for earlier, later in pairwise(chain):
        assert earlier in before(edges, later)
    assert {"extract", "encode", "table", "network"} <= {key_split(key) for key in edges}

    # The table and the hasher train side by side, and encoding needs both.
    assert "network" not in before(edges, "fitness-weights")
    assert not any(name.startswith("fitness") for name in before(edges, "network"))
    assert {"network", "fitness-weights"} <= before(edges, "encode")
    # An encoding task's entries go straight to the tasks that write lists.
    table = next(key for key in edges if name_of(key) == "table")
    assert {key for key in edges if name_of(key) == "encode"} <= set(edges[table])


def test_an_update_plans_compacts_and_encodes_in_one_graph(build, graph, tmp_path):
    for number in range(30):
        noise_picture(tmp_path / f"in/{number}.png", number)
    build(tmp_path / "in", tmp_path / "x.twx")
    for number in range(25, 40):
        noise_picture(tmp_path / f"in/{number}.png", 100 + number)
    time.sleep(0.05)
    graph()
    assert not build(tmp_path / "in", tmp_path / "x.twx").trained
    edges = graph()
    assert {"compare-read", "fingerprint-from0", "plan-read"} <= before(edges, "extract")
    assert {"extract", "segments-tombstones"} <= before(edges, "compact")
    assert "compact" in before(edges, "encode")
    assert not {"network", "reduce"} & {name_of(key) for key in edges}
