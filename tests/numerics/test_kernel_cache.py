"""Compiled kernels are reused while their sources stay the same, and never after."""

import os
import re
import shutil
import subprocess
import sys

import grimp
import pytest

from twindex.numerics.fingerprint import PACKAGE, kernel_sources

# The kernel is in hamming/direct.py, and the popcount that it calls is in numerics/bits.py.
SEARCH = """
import numpy as np
from twindex.hamming.direct import _distance
print(_distance(np.uint64([0b111000]), 0, np.uint64([0]), 1), sum(_distance.stats.cache_hits.values()))
"""
ONES, LEADING_ZEROS = 3, 58
OLD, NEW = "builder.ctpop(arguments[0])", "builder.ctlz(arguments[0], ir.IntType(1)(0))"


@pytest.fixture
def package(tmp_path):
    """An installed copy. Its popcount is padded with spaces, so that an upgrade can keep the file's size."""
    copy = shutil.copytree(PACKAGE, tmp_path / "site/twindex", ignore=shutil.ignore_patterns("__pycache__"))
    helper = copy / "numerics/bits.py"
    helper.write_text(helper.read_text().replace(OLD, OLD.ljust(len(NEW))))
    return copy


def run(package, script=SEARCH, **variables):
    """The numbers that a new process prints. It keeps no bytecode, which an installer would replace."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    environment |= {"PYTHONPATH": str(package.parent), "HOME": str(package.parents[1] / "home"), **variables}
    result = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=package.parent,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return [int(word) for word in result.stdout.split()]


def test_a_changed_helper_in_another_file_is_compiled_again_and_nothing_else_is(package):
    assert run(package) == [ONES, 0]
    (package / "cli/search.py").write_text("")
    assert run(package) == [ONES, 1]
    helper = package / "numerics/bits.py"
    before = helper.stat()
    helper.write_text(helper.read_text().replace(OLD.ljust(len(NEW)), NEW))
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (helper.stat().st_size, helper.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    assert run(package) == [LEADING_ZEROS, 0]


def test_a_process_that_outlives_an_upgrade_stores_no_kernel(package):
    upgrade = f"""
import pathlib, twindex.numerics
helper = pathlib.Path("twindex/numerics/bits.py")
helper.write_text(helper.read_text().replace({OLD!r}, {NEW!r}))
"""
    assert run(package, upgrade + SEARCH) == [LEADING_ZEROS, 0]
    assert not list(package.rglob("*.nbc"))


def test_kernels_run_where_no_folder_is_writable(package, tmp_path):
    # Permissions do not stop root, but nobody can make a folder inside a plain file.
    for blocked in (package / "__pycache__", tmp_path / "home"):
        blocked.touch()
    before = set(tmp_path.rglob("*"))
    assert run(package, NUMBA_CACHE_DIR=str(tmp_path / "home/cache")) == [ONES, 0]
    assert set(tmp_path.rglob("*")) == before


def test_old_folders_are_removed_and_a_damaged_file_is_replaced(package, tmp_path):
    cache = tmp_path / "cache"
    old = [cache / f"twindex-kernels-{number:032x}" for number in range(5)]
    for age, folder in enumerate([*old, cache / "twindex-kernels-of-the-user"]):
        folder.mkdir(parents=True)
        (folder / "kernel.nbc").touch()
        os.utime(folder, (1e9 - age, 1e9 - age))
    assert run(package, NUMBA_CACHE_DIR=str(cache)) == [ONES, 0]
    assert [folder.exists() for folder in old] == [True, True, False, False, False]
    assert (cache / "twindex-kernels-of-the-user/kernel.nbc").exists()
    (stored,) = cache.rglob("twindex.*.nbc")
    whole = stored.read_bytes()
    stored.write_bytes(whole[: len(whole) // 2])
    assert run(package, NUMBA_CACHE_DIR=str(cache)) == [ONES, 0]
    assert stored.stat().st_size > len(whole) // 2


def test_the_users_own_functions_keep_numbas_cache(package):
    (package.parent / "own.py").write_text("import numba\none = numba.njit(cache=True)(lambda: 1)\n")
    assert run(package, "import twindex.hamming, own; print(own.one())") == [1]
    assert list(package.parent.glob("__pycache__/own.*.nbi"))


def test_the_fingerprint_covers_every_kernel_and_all_that_it_imports():
    def module(file):
        return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")

    texts = {module(file): file.read_text() for file in PACKAGE.rglob("*.py")}
    compiled = {name for name, text in texts.items() if re.search(r"\b(kernel|helper)\(|@operation", text)}
    assert {"twindex.hamming.direct", "twindex.search.kernels.ivf"} <= compiled
    graph = grimp.build_graph("twindex", cache_dir=None)
    needed = compiled.union(*map(graph.find_upstream_modules, compiled))
    assert needed <= set(map(module, kernel_sources()))
    # Nothing gets to numba's compiler, or to its own cache, by another way.
    others = r"\b(n?jit|cfunc|(gu)?vectorize)\("
    assert [name for name, text in texts.items() if re.search(others, text)] == ["twindex.numerics"]
