"""Kill an update at random points, and check the index after each: python -m benchmarks.kills

A point is one change to a file of the index, by the driver or by a worker. Kinds of point are drawn evenly,
so that the few around the publish are not lost among the many of extraction.
"""

import argparse
import random
import re
import signal
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measuring import show
from tests.faults.scene import Scene
from twindex.cluster.local import local_cluster

KINDS = {
    ("driver", "lease and hints"): r"^os.(link|rename) .*/(leases|hints)/",
    ("driver", "publish and clean-up"): r"versions/|rename .*twindex.json|^os.remove .*/work/.*/done-0-[01]",
    ("worker", "scan and plan"): r"^os.link .*\.arrow",
    ("worker", "extract"): r"^os.link .*(/items/|/done-|/started-)",
    ("worker", "tombstones and compaction"): r"^os.link .*/(deleted|compacted)-",
    ("worker", "train"): r"^os.link .*/model/",
    ("worker", "encode"): r"^os.link .*(/codes/|/vectors/)",
    ("worker", "IVF lists"): r"^os.link .*/(lists|list_starts)/",
    ("worker", "calibrate"): r"^os.link .*/neighbours",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, survived = random.Random(options.seed), Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder, local_cluster(1) as cluster:
        scene = Scene(Path(folder), cluster.client).prepare()
        events = scene.run("any", "", skip=10**9)[2]
        for _ in range(options.kills):
            (who, _), pattern = kind = rng.choice(list(KINDS.items()))
            points = sum(event.startswith(who) and bool(re.search(pattern, event[7:])) for event in events)
            skip = rng.randrange(points)
            # Half of the points that a worker reaches end the driver instead, in the middle of that stage.
            what = "kill" if who == "driver" or rng.random() < 0.5 else "kill driver"
            index, result, reached = scene.run(who, pattern, skip, what)
            assert len(reached) > skip, f"no process was killed at {kind}, {skip}"
            victim = "driver" if what == "kill driver" else who
            assert result.returncode == (-signal.SIGKILL if victim == "driver" else 0), result.stderr
            scene.check(index)
            survived[victim, kind[0][1]] += 1
    show(
        ["Killed", "During", "Whole, and the same after a rerun"],
        [[*kind, count] for kind, count in sorted(survived.items())],
    )
    print(f"{survived.total()} of {options.kills}")


if __name__ == "__main__":
    main()
