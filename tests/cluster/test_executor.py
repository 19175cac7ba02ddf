import importlib
import operator
import os
import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from dask import delayed
from dask.utils import key_split

from tests.cluster import parts
from tests.cluster.parts import until
from twindex.cluster.base import Cluster
from twindex.cluster.executor import Executor
from twindex.cluster.local import local_cluster
from twindex.cluster.opening import open_executor
from twindex.cluster.tracking import StageReport, Tracker
from twindex.errors import ClusterError, InputError
from twindex.progress import Progress


@pytest.fixture(scope="module")
def expendable():
    """A client whose workers the tests may kill."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(parts.ROOT)
        with local_cluster(2) as cluster:
            yield cluster.client


@pytest.fixture
def executor(expendable):
    until(lambda: len(expendable.nthreads()) == 2)
    with open_executor(client=expendable) as executor:
        yield executor


@pytest.fixture
def allow_failures(expendable):
    def allow(count):
        expendable.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", count))

    yield allow
    allow(3)


def graph(client):
    """The keys that each task on the scheduler depends on."""
    return client.run_on_scheduler(
        lambda dask_scheduler: {
            key: {each.key for each in task.dependencies} for key, task in dask_scheduler.tasks.items()
        }
    )


def test_the_scheduler_sees_named_tasks_and_their_dependencies(executor):
    shared = executor.share("numbers", np.arange(5))
    picks = [executor.submit("pick-ga-round3", operator.getitem, shared, place) for place in (2, 4)]
    computed = executor.client.compute(delayed(abs)(-10))
    total = executor.submit("total", sum, [*picks, 100], computed)
    assert executor.gather([total, picks[0], total]) == [116, 2, 116]
    edges = graph(executor.client)
    assert edges[total.key] == {computed.key, *(pick.key for pick in picks)}
    assert edges[picks[0].key] == {shared.key}
    assert [key_split(future.key) for future in (shared, picks[0], total)] == ["numbers", "pick-ga", "total"]
    assert {name: stage.tasks for name, stage in executor.stages.items()} == {
        "start": 0,
        "pick": 2,
        "total": 1,
    }


def test_dropping_a_future_frees_its_result(executor):
    first = executor.submit("make", bytes, 10)
    second = executor.submit("size", len, first)
    key = first.key
    del first
    assert executor.result(second) == 10
    until(lambda: not any(key in keys for keys in executor.client.has_what().values()))


@pytest.mark.parametrize("count", [2, 12])
def test_tasks_with_one_shared_input_spread_over_the_workers(executor, tmp_path, count):
    shared = executor.share("large", np.zeros(1 << 22))
    executor.gather([executor.submit("meet", parts.meet, tmp_path, 2, shared) for _ in range(count)])
    assert executor.stages["meet"].workers == 2


def test_each_worker_unpickles_its_own_shared_value_once(executor, tmp_path):
    shared = executor.share("list", [])
    answers = [executor.result(executor.submit("count", parts.count_uses, shared))]
    executor.gather([executor.submit("meet", parts.meet, tmp_path, 2, shared) for _ in range(2)])
    answers += executor.gather([executor.submit("count", parts.count_uses, shared) for _ in range(12)])
    assert executor.result(shared) == []
    for pid in {pid for pid, _ in answers}:
        uses = sorted(count for each, count in answers if each == pid)
        assert uses == list(range(1, 1 + len(uses)))


def test_trouble_with_a_disk_is_a_clear_error(executor, tmp_path, monkeypatch):
    with pytest.raises(ClusterError, match=r"the worker .* failed: .*absent"):
        executor.result(executor.submit("move", os.rename, tmp_path / "absent", tmp_path / "other"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(ClusterError, match=r"cannot start the cluster: .*absent"), open_executor(1) as other:
        parts.add(other)


def test_a_worker_may_die_between_finishing_and_the_fetch(executor, expendable, tmp_path):
    before = set(expendable.nthreads())
    futures = [executor.submit("fetch", parts.die_before_the_fetch, tmp_path / "mark", n) for n in range(6)]
    assert executor.gather(futures) == [*range(6)]
    assert before - set(expendable.nthreads())


@pytest.mark.parametrize("allowed", [0, 3])
def test_many_tasks_may_each_kill_a_worker_once(executor, allow_failures, allowed, tmp_path):
    allow_failures(allowed)
    shared = executor.share("numbers", np.arange(100_000) * 3)

    def pair(place):  # the futures of the first tasks are dropped, and only some of the sums are gathered
        value = executor.submit("pick", operator.getitem, shared, place)
        deaths = [executor.submit("die", parts.die_once, tmp_path / f"{place}-{n}", value) for n in (0, 1)]
        return executor.submit("sum", sum, deaths)

    sums = [pair(place) for place in range(6)]
    assert executor.gather(sums[:3]) + executor.gather(sums[3:]) == list(range(0, 36, 6))
    assert len(list(tmp_path.iterdir())) == 12 and executor.stages["die"].tasks == 12


@pytest.mark.parametrize(("allowed", "call"), [(0, (os._exit, 1)), (1000, (parts.die_slowly,))])
def test_a_task_that_kills_every_worker_ends_the_run(executor, allow_failures, allowed, call):
    allow_failures(allowed)
    with pytest.raises(ClusterError, match="workers keep dying in the doom stage"):
        executor.result(executor.submit("after", abs, executor.submit("doom", *call)))


def test_an_upstream_error_arrives_as_it_is_while_other_tasks_still_run(executor, tmp_path):
    slow = executor.submit("slow", parts.wait_for, tmp_path / "go")
    after = executor.submit("after", max, slow, executor.submit("fail", parts.fail, InputError("mine")))
    with pytest.raises(InputError, match=r"^mine$"):
        executor.gather([slow, after])
    (tmp_path / "go").touch()
    executor.result(slow)


@pytest.mark.parametrize("error", [TimeoutError("mine"), ConnectionResetError("mine")])
def test_a_tasks_own_network_error_names_its_worker_and_is_not_blamed_on_the_scheduler(executor, error):
    with pytest.raises(ClusterError, match=r"^the worker tls://\S+ on \S+ failed: mine\."):
        executor.result(executor.submit("fail", parts.fail, error))


def test_a_missing_package_is_named_with_its_worker(executor):
    with pytest.raises(ClusterError, match=r"the worker tls://.* lacks a package .*no_such_package"):
        executor.result(executor.submit("import", importlib.import_module, "no_such_package"))


def test_a_failed_run_leaves_nothing_on_the_scheduler(expendable):
    def plugins():
        return expendable.run_on_scheduler(
            lambda dask_scheduler: {*dask_scheduler.plugins, *dask_scheduler.worker_plugins}
        )

    before = plugins()
    with pytest.raises(IndexError), open_executor(client=expendable) as executor:
        shared = executor.share("bytes", bytes(1 << 20))
        futures = [executor.submit("look", operator.getitem, shared, place) for place in (0, 1 << 21, 3)]
        executor.gather(futures)
    until(lambda: not graph(expendable))
    assert plugins() == before


class Recorder(Progress):
    def __init__(self):
        self.opened, self.showing, self.totals, self.done, self.threads = [], set(), {}, {}, set()

    @contextmanager
    def stage(self, name, total):
        def advance(amount):
            self.threads.add(threading.current_thread())
            self.done[name] = self.done.get(name, 0) + amount
            self.advanced(name)

        self.opened.append(name)
        self.totals[name] = total
        self.showing.add(name)
        yield advance
        self.showing.remove(name)

    def extend(self, name, amount):
        self.totals[name] += amount

    def advanced(self, name):
        pass


def test_a_stage_in_several_rounds_is_shown_once_and_its_total_grows(expendable):
    progress = Recorder()
    with open_executor(client=expendable, progress=progress) as executor:
        for number in range(3):
            executor.gather([executor.submit(f"fit-round{number}", abs, n, weight=2) for n in range(4)])
        parts.add(executor)
        assert progress.showing == {"add"}
    assert progress.opened == ["start", "fit", "add"] and not progress.showing
    assert (progress.totals["fit"], progress.done["fit"], progress.totals["add"]) == (24, 24, None)
    assert progress.threads == {threading.current_thread()}


def test_a_stage_that_nobody_gathers_is_shown_beside_the_others(expendable, tmp_path):
    progress = Recorder()
    progress.advanced = lambda name: (tmp_path / name).touch()
    with open_executor(client=expendable, progress=progress) as executor:
        gathered = executor.submit("gathered", parts.wait_for, tmp_path / "side")
        side = executor.submit("side", abs, 1, weight=1)
        executor.result(gathered)
        assert side.done() and set(progress.opened) == {"start", "gathered", "side"}


def test_a_stages_seconds_count_overlapping_tasks_once_and_leave_out_gaps():
    tracker = Tracker(Progress())
    for number, (end, seconds) in enumerate([(3, 2), (4, 4), (11, 1), (13, 1), (14, 3.5)]):
        tracker.submitted(f"fit-{number}", 0)
        tracker.events.append((end, {"key": f"fit-{number}", "worker": number % 2, "seconds": seconds}))
    tracker.update()
    assert tracker.reports == {"fit": StageReport(seconds=8, tasks=5, workers=2)}


@pytest.mark.parametrize(("seconds", "shown"), [(0.1, ["plan", "extract"]), (5, ["plan", "extract", "plan"])])
def test_a_stage_that_comes_back_is_shown_again_only_for_real_work(seconds, shown):
    tracker = Tracker(progress := Recorder())
    for key, took in (("plan-1", 0.1), ("extract-1", 9), ("plan-2", seconds)):
        tracker.submitted(key, 0)
        if key == "plan-2":
            tracker.submitted("plan-3", 0)  # which goes on waiting for its inputs
        tracker.events += [(0, {"key": key, "worker": "a", "seconds": each}) for each in (None, took)]
        tracker.update()
    assert progress.opened == shown


def test_a_failure_keeps_its_traceback_and_shows_no_stage_as_done(expendable):
    progress = Recorder()
    with pytest.raises(ValueError) as caught, open_executor(client=expendable, progress=progress) as executor:
        executor.result(executor.submit("fail", int, "x"))
    assert progress.showing == {"fail"} and "gather" in [entry.name for entry in caught.traceback]


def test_the_cluster_shuffles_data_frames(executor):
    import dask.dataframe as dd
    import pandas as pd

    frame = dd.from_pandas(pd.DataFrame({"key": np.arange(1000) % 7}), npartitions=4)
    parts_of = executor.client.compute(frame.shuffle("key", shuffle_method="p2p").to_delayed())
    found = executor.gather([executor.submit("keys", operator.getitem, part, "key") for part in parts_of])
    assert sum(map(len, found)) == 1000 and sorted(key for keys in found for key in set(keys)) == [*range(7)]


def test_warm_returns_before_the_cluster_has_started_and_starts_only_one(expendable):
    go, starts = threading.Event(), []

    def start():
        starts.append(go.wait(180))
        return nullcontext(Cluster(expendable))

    with Executor(start, 180, Progress()) as executor:
        executor.warm()
        executor.warm()
        go.set()
        assert parts.add(executor) == 3
    assert starts == [True]


def test_a_start_that_outlasts_the_run_is_undone(expendable):
    go, ended = threading.Event(), threading.Event()

    @contextmanager
    def start():
        go.wait(180)
        yield Cluster(expendable)
        ended.set()

    with Executor(start, 180, Progress()) as executor:
        executor.warm()
    assert not ended.is_set()
    go.set()
    until(ended.is_set)


def test_a_failed_warm_start_matters_only_to_a_run_with_work():
    def start():
        raise ClusterError("no cluster")

    with Executor(start, 180, Progress()) as executor:
        executor.warm()
    with Executor(start, 180, Progress()) as executor, pytest.raises(ClusterError, match="no cluster"):
        executor.warm()
        parts.add(executor)


def test_only_one_kind_of_cluster_is_taken(expendable):
    for kinds in ({"workers": 1, "client": expendable}, {"scheduler": "tcp://127.0.0.1:1", "slurm": {}}):
        with pytest.raises(InputError, match="only one of"):
            open_executor(**kinds)
