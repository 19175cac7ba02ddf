"""The parent of a local cluster's workers: `python -m twindex.cluster.local_crew FOLDER [MODULE...]`.

It imports the modules, then reads the scheduler's address and a count from standard input. That pipe closes
however the driver ends, SIGKILL included, and the workers end with it.
"""

import os
import select
import shutil
import sys
from pathlib import Path

from twindex.cluster.crew import Crew, preload

_POLL_SECONDS = 0.1


def main(folder: Path, modules: list[str]) -> None:
    preload(modules)
    if invitation := sys.stdin.readline():
        scheduler, count = invitation.split()
        with Crew(scheduler, int(count), folder, folder) as crew:
            while True:
                if crew.is_short():
                    crew.fill()
                if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
                    break
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # the driver is waiting, and there is nothing to flush


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
