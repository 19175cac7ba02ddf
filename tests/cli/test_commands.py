import csv
import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import COMMAND, clustered, noise_picture, saved, twindex_command, twindex_json

NAMES = [
    "=SUM(A1).png",
    'a,"b".png',
    "two\nlines.png",
    "[red]<b>x&.png",
    "\x1b[2Jwipe.png",
    "写真.png",
    "-1+2.png",
]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Files with awkward names, indexed by the real command from their parent folder."""
    folder = tmp_path_factory.mktemp("odd")
    for seed, name in enumerate([*NAMES, os.fsdecode(b"caf\xe9.png")]):
        noise_picture(folder / "in" / name, seed)
    (folder / "in/\x1b[31mbad.jpg").write_text("no picture")
    return folder, twindex_command(
        "index", "in", "x.twx", "--hasher=lsh", "--workers=1", "--json", cwd=folder
    )


def test_results_go_to_stdout_and_plain_progress_to_stderr(odd):
    report, log = json.loads(odd[1].stdout), odd[1].stderr
    expected = {
        "version": 1,
        "items": 8,
        "added": 8,
        "changed": 0,
        "renamed": 0,
        "removed": 0,
        "extracted": 8,
        "recall": 1,
    }
    assert {name: report[name] for name in expected} == expected
    assert [(each["key"], bool(each["reason"])) for each in report["skipped"]] == [("\x1b[31mbad.jpg", True)]
    assert "Extracting features" in log
    assert r"Skipped \x1b[31mbad.jpg" in log
    assert not {"\x1b", "\r"} & set(log)
    info = twindex_json("info", odd[0] / "x.twx", "--json")
    assert [info[name] for name in ("version", "items", "bits", "recall")] == [1, 8, 256, 1]
    assert "256 bits, lsh" in twindex_command("info", odd[0] / "x.twx").stdout


def test_names_stay_text_in_every_format(odd):
    search = ("search", "x.twx", "in", "-k", 1)
    found = twindex_json(*search, "--format", "json", cwd=odd[0])
    assert {(each["query"], each["results"][0]["key"]) for each in found} == {
        (f"in/{name}", name) for name in [*NAMES, r"caf\xe9.png"]
    }
    table = twindex_command(*search, cwd=odd[0]).stdout
    assert "\x1b" not in table
    assert all(
        text in table for text in (r"two\nlines.png", "[red]<b>x&.png", r"\x1b[2Jwipe.png", "写真.png")
    )
    rows = list(csv.DictReader(io.StringIO(twindex_command(*search, "--format", "csv", cwd=odd[0]).stdout)))
    assert {row["key"] for row in rows} >= {"'=SUM(A1).png", "'-1+2.png", 'a,"b".png', "two\nlines.png"}
    assert [float(row["distance"]) for row in rows] == pytest.approx([0] * 8, abs=1e-5)


def test_a_name_that_the_terminal_cannot_spell_is_escaped(odd):
    latin = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert r"\u5199\u771f.png" in twindex_command("search", "x.twx", "in", cwd=odd[0], env=latin).stdout


def test_a_full_disk_is_an_error_and_a_closed_pipe_is_quiet(odd):
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full, os.fdopen(writer, "w") as closed:
        results = [
            subprocess.run(
                [*COMMAND, "info", odd[0] / "x.twx"], stdout=out, stderr=subprocess.PIPE, text=True
            )
            for out in (full, closed)
        ]
    assert (results[0].returncode, results[0].stderr) == (1, "Error: [Errno 28] No space left on device\n")
    assert results[1].stderr == ""


def test_search_options_reach_the_index(build, tmp_path):
    rows = clustered(60)
    for count in (50, 60):
        build(saved(tmp_path / "x.npy", rows[:count]), tmp_path / "x.twx", bits=16)
    search = ("search", tmp_path / "x.twx", saved(tmp_path / "q.npy", rows[[55]]), "--format=json")
    (exact,) = twindex_json(*search, "--exact", "-k", 2)
    assert (exact["query"], exact["results"][0], len(exact["results"])) == (
        "0",
        {"key": "55", "distance": 0},
        2,
    )
    (older,) = twindex_json(*search, "--version", 1, "--radius", 16)
    assert sorted(int(hit["key"]) for hit in older["results"]) == list(range(50))
    assert np.all(np.diff([hit["distance"] for hit in older["results"]]) >= 0)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["search", "absent.twx", "in"], 1, "there is no index at"),
        (["search", "x.twx", "absent.jpg"], 1, "there is nothing at"),
        (["search", "x.twx", "in/\x1b[31mbad.jpg"], 1, "cannot use the query"),
        (["search", "x.twx", "in", "-k", "0"], 2, "-k"),
        (["search", "x.twx", "in", "--radius=1", "--rank=distance"], 2, "--radius"),
        (["search", "x.twx", "in", "--html=absent/page.html"], 1, "there is no folder"),
        (["index", "x.twx", "in"], 1, "not an index, but x.twx is. The order is `twindex index SOURCE"),
        (["search", "in", "x.twx", "--json"], 1, "The order is `twindex search INDEX"),
        (["export", "x.h5", "x.twx"], 1, "The order is `twindex export INDEX"),
        (["index", "in", "y.twx", "--bits=5000"], 1, "4096"),
        (["index", "in", "y.twx", "--workers=1", "--scheduler=tcp://127.0.0.1:1"], 2, "not both"),
        (["index", "in"], 2, "INDEX"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_status(odd, arguments, status, message):
    result = twindex_command(*arguments, status=status, cwd=odd[0])
    assert (message in result.stderr, result.stdout) == (True, "")


def test_a_terminal_gets_progress_bars(picture_index):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*COMMAND, "verify", picture_index], stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # how a closed terminal ends
            while piece := os.read(reader, 4096):
                shown += piece
    os.close(reader)
    assert process.returncode == 0
    assert "━" in shown.decode()


def test_light_commands_import_no_heavy_library(picture_index):
    script = (
        "import sys, twindex, twindex.cli; twindex.info(sys.argv[1]);"
        "print({'numba', 'zarr', 'distributed'} & set(sys.modules));"
        "twindex.open(sys.argv[1]).search([[0.0] * 832]); print({'zarr', 'distributed'} & set(sys.modules))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script, picture_index], capture_output=True, text=True, check=True
    )
    assert printed.stdout == "set()\nset()\n"
