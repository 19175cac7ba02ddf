import json
import sys

import numpy as np
import pytest

pytest.importorskip("matplotlib")

from benchmarks.papers import __main__ as command


@pytest.mark.parametrize("name", command.EXPERIMENTS)
def test_the_command_averages_draws_and_repeats_no_finished_run(name, tmp_path, monkeypatch, capsys):
    done = []

    def measure(sets, run):
        done.append(run)
        scores = {"class mAP": run / 10} | ({} if name == "supervision" else {"curve": [0.5] * 19})
        return {"case": {"method": scores}}

    np.savez(tmp_path / "mnist.npz")
    monkeypatch.setenv("TWINDEX_DATA", str(tmp_path))
    monkeypatch.setitem(command.EXPERIMENTS, name, (measure, command.EXPERIMENTS[name][1]))
    for runs in ("1", "3"):
        monkeypatch.setattr(sys, "argv", ["papers", "--only", name, "--runs", runs, "--out", str(tmp_path)])
        command.main()
    assert done == [0, 1, 2]
    summary = json.loads((tmp_path / f"{name}.json").read_text())
    assert summary["case"]["method"]["class mAP"] == pytest.approx({"mean": 0.1, "std": 0.1})
    assert "| method | 0.100 ± 0.100 |" in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
