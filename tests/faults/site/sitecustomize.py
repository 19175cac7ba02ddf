"""Makes one process of a run die, or find its disk full, just as it changes a file of the index.

TWINDEX_FAULT is JSON: `index`, `who` (driver, worker or any), `pattern` for the file's path, `skip` (matches
to let pass, counted over all processes), `what` (kill, kill driver or full), and `log`, for the matches.
"""

import errno
import json
import os
import re
import signal
import sys

FAULT = json.loads(os.environ.get("TWINDEX_FAULT", "{}"))
WHO = "worker" if any("twindex.cluster." in word for word in sys.orig_argv) else "driver"


def _audit(event, arguments):
    if event not in ("os.link", "os.rename", "os.remove") or FAULT["who"] not in (WHO, "any"):
        return
    path = str(arguments[0 if event == "os.remove" else 1])
    if not path.startswith(FAULT["index"]) or not re.search(FAULT["pattern"], f"{event} {path}"):
        return
    descriptor = os.open(FAULT["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(
        descriptor, f"{WHO} {event} {path.removeprefix(FAULT['index'])}"[:127].ljust(127).encode() + b"\n"
    )
    seen = os.lseek(descriptor, 0, os.SEEK_CUR) // 128
    os.close(descriptor)
    if FAULT["what"] == "full" and seen > FAULT["skip"]:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if FAULT["what"] != "full" and seen == FAULT["skip"] + 1:
        os.kill(os.getpid() if FAULT["what"] == "kill" else int(os.environ["TWINDEX_DRIVER"]), signal.SIGKILL)


if FAULT:
    os.environ.setdefault("TWINDEX_DRIVER", str(os.getpid()))
    sys.addaudithook(_audit)
