"""Dask's configuration on the clusters that twindex starts."""

import socket
from typing import Any

NO_MESSAGE_LOGS = {"distributed.admin.low-level-log-length": 0}
"""Or each connection keeps its last thousand messages, with the arguments that they carried."""

_ALWAYS: dict[str, Any] = {
    **NO_MESSAGE_LOGS,
    # The run's `wait` setting decides how long to go without workers.
    "distributed.scheduler.no-workers-timeout": None,
    "distributed.scheduler.idle-timeout": None,
    # Or the cluster gives up a worker that happens to be restarting 15 seconds after an earlier death.
    "distributed.deploy.lost-worker-timeout": "52 weeks",
    "distributed.scheduler.work-stealing-interval": "100ms",
    # It would drop the copies of a shared value between two rounds of training.
    "distributed.scheduler.active-memory-manager.start": False,
    # Results spill to disk. Memory that a task itself uses never pauses or ends its worker.
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.nanny.pre-spawn-environ": {},  # its malloc setting is meant for those limits
    # Dask always opens an HTTP port, and its pages ask for no credentials.
    "distributed.worker.http.routes": [],
    "distributed.scheduler.http.routes": [],
}
_NO_PROFILING: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


def dask_config(dashboard_port: int = 0, profile: bool = False) -> dict[str, Any]:
    """Dask profiles itself only if a dashboard or a report will show it, as that takes time from tasks."""
    if not dashboard_port:
        return _ALWAYS | ({} if profile else _NO_PROFILING)
    return _ALWAYS | {
        "distributed.scheduler.http.routes": ["distributed.http.scheduler.info", "distributed.http.statics"],
        # Or any web page that is open in the user's browser could read the dashboard.
        "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin": [
            f"{host}:{dashboard_port}" for host in ("127.0.0.1", "localhost")
        ],
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
