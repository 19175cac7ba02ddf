"""What a run needs from any cluster, and connecting to a scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from twindex.cluster.config import NO_MESSAGE_LOGS
from twindex.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client as Client

_CLOSE_SECONDS = 3
_LEAST_CONNECT_SECONDS = 10


class Cluster:
    """A cluster that someone else looks after. Those that twindex starts are subclasses."""

    scales_itself = True
    """Whether workers might come only once there are tasks, as in an adaptive cluster."""

    expects_gpus = False
    """Whether both CPU and GPU workers have been asked for, although they may not have joined yet."""

    failed = False
    """Set before the cluster is closed if the run has failed, so that it can keep its logs."""

    def __init__(self, client: "Client", dashboard_port: int = 0) -> None:
        """`dashboard_port` is on 127.0.0.1, or 0 if twindex serves no dashboard."""
        self.client, self.dashboard_port = client, dashboard_port

    def replace_lost_workers(self, connected: int) -> None:
        """Called several times a second, with the number of workers that are connected."""

    def advice(self) -> str:
        """What to do when no worker comes."""
        return "Start workers, or look at their logs"


@contextmanager
def existing_cluster(address: str, wait: float) -> Iterator[Cluster]:
    """TLS, if the scheduler needs it, comes from Dask's own configuration."""
    import dask
    import distributed  # noqa: F401 (it adds its defaults to the configuration)

    usual = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    with connect(address, timeout=min(usual, max(wait, _LEAST_CONNECT_SECONDS))) as client:
        yield Cluster(client)


@contextmanager
def connect(address: str, **options: Any) -> Iterator["Client"]:
    """A client that is not Dask's default one, so that the caller's own Dask work stays where it was."""
    import dask
    from distributed import Client

    # In two steps, to close one that fails. Left to the garbage collector, it can block the next client.
    client = Client.__new__(Client)
    try:
        with dask.config.set(NO_MESSAGE_LOGS):
            Client.__init__(client, address, set_as_default=False, **options)
    except (OSError, ValueError, TypeError, RuntimeError, ImportError) as error:
        with suppress(OSError, AttributeError):
            client.close(timeout=_CLOSE_SECONDS)
        raise ClusterError(
            f"cannot connect to a Dask scheduler at {address} ({error}). Check the address, that the "
            "scheduler is running, and Dask's TLS configuration if it uses tls://"
        ) from None
    try:
        yield client
    finally:
        with suppress(OSError):  # a scheduler that no longer answers must not hold up the end
            client.close(timeout=_CLOSE_SECONDS)
