"""`twindex neighbours` outlives its workers."""

import os

import twindex
from tests.support import clustered, contents, saved, twindex_command

# Kills a worker as it saves its second part, and the next one when it has begun the file.
KILLER = """
import os, signal, sys

def kill_once(name):
    marker = os.path.join(os.path.dirname(__file__), name)
    if not os.path.exists(marker):
        open(marker, "x").close()
        os.kill(os.getpid(), signal.SIGKILL)

def audit(event, arguments):
    if event == "os.link" and str(arguments[1]).endswith("neighbours-0-0-1"):
        kill_once("killed-searching")
    if event == "shutil.copymode":
        kill_once("killed-writing")

sys.addaudithook(audit)
"""


def test_killed_workers_change_nothing(build, client, tmp_path, monkeypatch):
    index, site, out = tmp_path / "x.twx", tmp_path / "site", tmp_path / "out"
    build(saved(tmp_path / "x.npy", clustered(2100)), index)
    twindex.neighbours(index, tmp_path / "calm.parquet", client=client)
    site.mkdir()
    out.mkdir()
    (site / "sitecustomize.py").write_text(KILLER)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    before = contents(index)

    twindex_command("neighbours", index, out / "graph.parquet", "--workers", 1)
    assert len(list(site.glob("killed-*"))) == 2
    assert (out / "graph.parquet").read_bytes() == (tmp_path / "calm.parquet").read_bytes()
    assert ([path.name for path in out.iterdir()], contents(index)) == (["graph.parquet"], before)
