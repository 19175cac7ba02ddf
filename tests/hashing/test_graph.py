"""Training as a task graph: its shape, and that it gives the same hasher however the tasks are run."""

import io
import pickle
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from twindex import hashing
from twindex.errors import InputError
from twindex.settings.twin import TwinSettings

_rng = np.random.default_rng(0)
VECTORS = np.cos(_rng.random((600, 3)) @ _rng.normal(0, 2, (3, 140))).astype(np.float32)
LABELS = _rng.integers(-1, 4, len(VECTORS))
QUICK = {"pso_steps": 5, "generations": 12, "training_steps": 30}


@dataclass(eq=False)
class Task:
    name: str
    function: object
    arguments: tuple

    def dependencies(self):
        flat = [each for given in self.arguments for each in (given if isinstance(given, list) else [given])]
        return [each for each in flat if isinstance(each, Task)]


class Graph:
    """Records tasks and runs none. It has no `result`, so nothing can wait for one."""

    def __init__(self):
        self.tasks = []

    def submit(self, name, function, /, *arguments):
        self.tasks.append(Task(name, function, arguments))
        return self.tasks[-1]


def awkward_array(values):
    """The same values in Fortran order, at an odd address, and read-only."""
    memory = np.empty(values.nbytes + 1, np.uint8)[1:]
    array = np.ndarray(values.shape, values.dtype, memory, order="F")
    array[...] = values
    array.flags.writeable = False
    return array


def sent(value):
    """The value after a pickle round trip that leaves its arrays as awkward as they can be."""
    file, arrays = io.BytesIO(), []

    class Sender(pickle.Pickler):
        def persistent_id(self, each):
            if isinstance(each, np.ndarray):
                arrays.append(awkward_array(each))
                return len(arrays) - 1
            return None

    class Receiver(pickle.Unpickler):
        def persistent_load(self, index):
            return arrays[index]

    Sender(file).dump(value)
    return Receiver(io.BytesIO(file.getvalue())).load()


def run_twice_each(task, results):
    """Run what the task needs, last dependency first, and then the task itself, with a retry."""

    def value(given):
        if isinstance(given, list):
            return [value(each) for each in given]
        return results[given] if isinstance(given, Task) else given

    if task not in results:
        for dependency in reversed(task.dependencies()):
            run_twice_each(dependency, results)
        function, arguments = sent((task.function, [value(given) for given in task.arguments]))
        before = pickle.dumps(arguments)
        function(*arguments)
        assert pickle.dumps(arguments) == before, f"{task.name} changed an argument"
        results[task] = function(*arguments)
    return results[task]


def build_graph(name, sample=None, **settings):
    graph = Graph()
    last = hashing.submit_fit(graph, name, Task("sample", tuple, (sample,)), 16, 3, TwinSettings(**settings))
    return graph, last


def test_each_round_is_a_task_for_each_island_that_needs_the_round_before_and_the_fitness_data():
    graph, last = build_graph("twin", islands=3, rounds=2)
    expected = {"prepare": {"sample": 1}, "fast": {"prepare": 1}, "data": {"prepare": 1}}
    for stage, earlier in (("pso", "fast"), ("ga", "pso-judge")):
        start, first, second = f"{stage}-start", f"{stage}-round1", f"{stage}-round2"
        expected[start] = {"prepare": 1, earlier: 1}
        expected[first] = {"data": 1, start: 1}
        expected[second] = {"data": 1, start: 1, first: 3}
        expected[f"{stage}-judge"] = {"prepare": 1, earlier: 1, start: 1, second: 3}
    expected["weights"] = {"prepare": 1, "ga-judge": 1}
    assert Counter(task.name for task in graph.tasks) == {
        f"fitness-{name}": 3 if "round" in name else 1 for name in expected
    }
    for task in graph.tasks:
        needs = Counter(each.name.removeprefix("fitness-") for each in task.dependencies())
        assert needs == expected[task.name.removeprefix("fitness-")]
    assert last.name == "fitness-weights"


def test_a_search_that_is_off_has_no_tasks_and_a_baseline_has_one():
    names = [task.name for task in build_graph("twin", pso=False, ga=False)[0].tasks]
    assert names == ["fitness-prepare", "fitness-fast", "fitness-weights"]
    assert [task.name for task in build_graph("itq")[0].tasks] == ["fitness-itq"]


@pytest.mark.parametrize(
    ("name", "rows", "labelled", "settings"),
    [
        ("twin", 600, False, QUICK),
        ("twin", 600, True, QUICK | {"hidden": 0}),
        ("twin", 600, False, QUICK | {"preset": "paper"}),
        ("twin", 20, False, {}),  # too few rows to tune on
        *((name, 60, True, {}) for name in hashing.NAMES if name != "twin"),
    ],
)
def test_retries_task_order_and_array_layout_do_not_change_the_hasher(name, rows, labelled, settings):
    vectors, labels = VECTORS[:rows], LABELS[:rows] if labelled else None
    there = run_twice_each(build_graph(name, (vectors, labels), **settings)[1], {})
    here = hashing.fit(name, vectors, 16, labels, 3, settings=TwinSettings(**settings))
    np.testing.assert_equal((there.arrays(), there.notes), (here.arrays(), here.notes))


def test_rounds_beyond_the_last_step_change_nothing():
    few = QUICK | {"pso_steps": 2, "generations": 2, "guard": False}
    exact, spare = (hashing.fit("twin", VECTORS, 16, settings=TwinSettings(**few, rounds=n)) for n in (2, 5))
    np.testing.assert_equal((spare.arrays(), spare.notes), (exact.arrays(), exact.notes))


@pytest.mark.parametrize("rows", [20, 600])
def test_the_result_of_a_round_holds_none_of_the_shared_arrays(rows):
    results = {}
    run_twice_each(build_graph("twin", (VECTORS[:rows], None), **QUICK)[1], results)
    sizes = {task.name: len(pickle.dumps(result)) for task, result in results.items()}
    assert max(size for name, size in sizes.items() if "round" in name) < sizes["fitness-prepare"] / 20


@pytest.mark.parametrize(("name", "bits", "seed"), [("md5", 8, 0), ("twin", 0, 0), ("lsh", 8, -1)])
def test_bad_arguments_are_refused_before_any_task_is_submitted(name, bits, seed):
    graph = Graph()
    with pytest.raises(InputError):
        hashing.submit_fit(graph, name, None, bits, seed)
    assert not graph.tasks
