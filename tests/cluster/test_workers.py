import operator
import os
import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

from tests.cluster import parts
from tests.cluster.parts import until
from twindex.api.building import open_workers
from twindex.cluster.base import Cluster
from twindex.cluster.local import local_cluster
from twindex.cluster.workers import Workers
from twindex.errors import ClusterError, InputError
from twindex.progress import Progress


@pytest.fixture(scope="module")
def expendable():
    """A client whose workers the tests may kill."""
    with local_cluster(2) as cluster:
        yield cluster.client


@pytest.fixture
def workers(expendable):
    until(lambda: len(expendable.nthreads()) == 2)
    with open_workers(client=expendable) as workers:
        yield workers


def test_results_come_in_order_and_jobs_are_drawn_as_needed(workers):
    jobs = iter(range(10**9))
    results = workers.map("add", operator.add, 100, jobs)
    assert [next(results) for _ in range(20)] == list(range(100, 120))
    results.close()
    assert next(jobs) < 10**6
    assert workers.stages["add"].workers == 2


@pytest.mark.parametrize("size", [0, 1 << 20])
def test_a_worker_unpickles_the_shared_value_once(workers, size):
    answers = list(workers.map("count", parts.count_uses, [bytes(size)], range(12)))
    for pid in {pid for pid, _ in answers}:
        uses = sorted(count for each, count in answers if each == pid)
        assert uses == list(range(2, 2 + len(uses)))


def test_trouble_with_a_disk_is_a_clear_error(workers, tmp_path, monkeypatch):
    with pytest.raises(ClusterError, match=r"the worker .* failed: .*absent"):
        workers.call("move", os.rename, tmp_path / "absent", tmp_path / "other")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(ClusterError, match=r"cannot start the cluster: .*absent"), open_workers(1) as others:
        others.call("add", operator.add, 1, 2)


def test_stages_that_take_turns_each_get_their_own_shared_value(workers):
    large = np.arange(100_000)
    for place, value in enumerate(workers.map("outer", operator.getitem, large, range(6))):
        assert (value, workers.call("inner", operator.getitem, -large, place)) == (place, -place)


def test_a_large_shared_value_outlives_the_workers_that_held_it(workers, tmp_path):
    shared = tmp_path / "died", np.arange(100_000) * 3
    assert list(workers.map("look", parts.die_once_and_look_up, shared, range(12))) == list(range(0, 36, 3))
    assert (tmp_path / "died").exists()


def test_a_worker_may_die_between_finishing_and_the_fetch(workers, expendable, tmp_path):
    before = set(expendable.nthreads())
    assert list(workers.map("fetch", parts.die_before_the_fetch, tmp_path / "mark", range(6))) == [*range(6)]
    assert before - set(expendable.nthreads())


def test_the_job_of_a_dead_worker_is_rescued(workers):
    results = workers.map(
        "die", parts.die_if_told, None, ["a", "die", "b"], lambda job: job.replace("die", "ok")
    )
    assert list(results) == ["a", "ok", "b"]


def test_a_job_that_kills_every_worker_ends_the_run(workers):
    with pytest.raises(ClusterError, match="workers keep dying in the doom stage"):
        workers.call("doom", parts.die_if_told, None, "die")


def test_the_error_of_a_task_arrives_as_it_is(workers):
    with pytest.raises(InputError, match=r"^mine$"):
        workers.call("fail", parts.fail, None, InputError("mine"))


@pytest.mark.parametrize("error", [TimeoutError("mine"), ConnectionResetError("mine")])
def test_a_tasks_own_network_error_names_its_worker_and_is_not_blamed_on_the_scheduler(workers, error):
    with pytest.raises(ClusterError, match=r"^the worker tls://\S+ on \S+ failed: mine\."):
        workers.call("fail", parts.fail, None, error)


def test_a_missing_package_is_named_with_its_worker(workers):
    with pytest.raises(ClusterError, match=r"the worker tls://.* lacks a package .*no_such_package"):
        workers.call("import", parts.import_missing, None, None)


def test_a_run_leaves_nothing_on_the_scheduler(workers, expendable):
    with pytest.raises(IndexError):
        list(workers.map("look", operator.getitem, bytes(1 << 20), [0, 1, 2, 1 << 21, 3, 4]))
    scheduler = expendable.cluster.scheduler
    until(lambda: not scheduler.tasks)
    assert not [name for name in scheduler.worker_plugins if "twindex" in name]


def test_warm_returns_before_the_cluster_has_started_and_starts_only_one(expendable):
    go, starts = threading.Event(), []

    def start():
        starts.append(go.wait(180))
        return nullcontext(Cluster(expendable))

    with Workers(start, 180, Progress()) as workers:
        workers.warm()
        workers.warm()
        go.set()
        assert workers.call("add", operator.add, 1, 2) == 3
    assert starts == [True]


def test_a_start_that_outlasts_the_run_is_undone(expendable):
    go, ended = threading.Event(), threading.Event()

    @contextmanager
    def start():
        go.wait(180)
        yield Cluster(expendable)
        ended.set()

    with Workers(start, 180, Progress()) as workers:
        workers.warm()
    assert not ended.is_set()
    go.set()
    until(ended.is_set)


def test_a_failed_warm_start_matters_only_to_a_run_with_work():
    def start():
        raise ClusterError("no cluster")

    with Workers(start, 180, Progress()) as workers:
        workers.warm()
    with Workers(start, 180, Progress()) as workers, pytest.raises(ClusterError, match="no cluster"):
        workers.warm()
        workers.call("pid", os.getpid, None, None)


def test_only_one_kind_of_cluster_is_taken(expendable):
    for kinds in ({"workers": 1, "client": expendable}, {"scheduler": "tcp://127.0.0.1:1", "slurm": {}}):
        with pytest.raises(InputError, match="only one of"):
            open_workers(**kinds)
