"""An update that can be broken at any point, and the checks that follow. The kill benchmark uses it too."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import twindex
from tests.support import COMMAND, noise_picture

OPTIONS = {"bits": 32, "seed": 1}  # new settings, so that the update runs every stage


@dataclass
class Scene:
    folder: Path
    client: object

    def prepare(self):
        """Version 1, then a changed source, and what an unbroken run makes of it."""
        source = self.folder / "in"
        for number in range(100):
            noise_picture(source / f"old/{number}.png", number)
        twindex.build(
            source, self.folder / "before.twx", client=self.client, hasher="lsh", descriptor="classic"
        )
        for number in range(90, 200):
            noise_picture(source / f"{'old' if number < 100 else 'new'}/{number}.png", 1000 + number)
        (source / "old/0.png").unlink()
        twindex.build(source, self._copy("unbroken.twx"), client=self.client, **OPTIONS)
        return self

    def run(self, who, pattern, skip=0, what="kill"):
        """Run the real command with that fault. Returns the index, the result and the matching events."""
        index, log = self._copy("broken.twx"), self.folder / "fault.log"
        log.write_bytes(b"")
        fault = {
            "index": str(index),
            "who": who,
            "pattern": pattern,
            "skip": skip,
            "what": what,
            "log": str(log),
        }
        path = [str(Path(__file__).with_name("site")), *filter(None, [os.environ.get("PYTHONPATH")])]
        flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
        result = subprocess.run(
            [*COMMAND, "index", self.folder / "in", index, "--workers=2", *flags],
            env=os.environ | {"TWINDEX_FAULT": json.dumps(fault), "PYTHONPATH": os.pathsep.join(path)},
            capture_output=True,  # so this also waits for any worker that outlives its driver
            text=True,
            timeout=300,
        )
        return index, result, [line.strip() for line in log.read_text().splitlines()]

    def check(self, index):
        """The last version is whole, and a rerun ends as the unbroken run did. Returns the rerun's report."""
        version = twindex.open(index).version
        assert twindex.verify(index).whole == list(range(1, version + 1))
        _assert_same(index, self.folder / ("before.twx" if version == 1 else "unbroken.twx"))
        report = twindex.build(self.folder / "in", index, client=self.client, **OPTIONS)
        assert (report.version, twindex.verify(index).faults) == (2, [])
        _assert_same(index, self.folder / "unbroken.twx")
        return report

    def _copy(self, name):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return shutil.copytree(self.folder / "before.twx", self.folder / name)


def _assert_same(path, other):
    found, expected = twindex.open(path), twindex.open(other)
    np.testing.assert_array_equal(found.keys(), expected.keys())
    np.testing.assert_array_equal(found.codes(), expected.codes())
