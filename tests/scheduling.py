"""A pytest plugin that shares the test files among xdist's processes, for `--dist loadgroup`.

A file's tests stay in one process, so that its fixtures are made once. Long files start first, so that no
process is left with one while the others have finished. No test may depend on any of this.
"""

import gc

import pytest

# Files that run in one process, as they share something that is slow to load.
_GROUPS = {
    # Each process that runs a model spends seconds on importing PyTorch and transformers.
    "transformers": (
        "tests/cluster/test_gpu.py",
        "tests/descriptors/test_model_kinds.py",
        "tests/descriptors/test_neural.py",
        "tests/formats/test_networks.py",
        "tests/search/test_text.py",
    ),
    # The fixture `corel`.
    "corel": ("tests/cluster/test_existing.py", "tests/cluster/test_slurm.py"),
}

# Beginnings of paths, in the order in which they start. All other files follow.
_FIRST = (
    *_GROUPS["transformers"],
    *_GROUPS["corel"],
    "tests/stages/test_updates.py",
    "tests/faults/",
    "tests/project/",
    "tests/hashing/test_quality.py",
    "tests/search/test_kernels.py",
    "tests/s3/",
    "tests/cluster/",
    "tests/api/",
    "tests/server/",
    "tests/stages/",
    "tests/search/",
    "tests/deduplication/",
    "tests/hashing/",
    "tests/cli/",
    "tests/reports/",
    "tests/evaluation/",
    "tests/sources/",
    "tests/store/",
)


def _file_of(item):
    return item.nodeid.partition("::")[0]


def _rank(item):
    return next((rank for rank, start in enumerate(_FIRST) if item.nodeid.startswith(start)), len(_FIRST))


def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    group_of = {file: group for group, files in _GROUPS.items() for file in files}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of.get(_file_of(item), _file_of(item))))
    items.sort(key=_rank)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the modules and tests that are loaded now, which all stay to the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
