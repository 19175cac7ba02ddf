"""What a run needs from a cluster, and the two kinds that someone else looks after."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from twindex.cluster.scheduler import NO_MESSAGE_LOGS
from twindex.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client as Client

_CLOSE_SECONDS = 3
_LEAST_CONNECT_SECONDS = 10


class Cluster:
    scales_itself = True
    """Whether workers might come only once there are tasks, as in an adaptive cluster."""

    def __init__(self, client: "Client") -> None:
        self.client = client

    def tend(self, workers: int) -> None:
        """Called often, with the number of connected workers, to replace those that were lost."""

    def advice(self) -> str:
        """What to do when no worker comes."""
        return "Start workers, or look at their logs"


@contextmanager
def existing_cluster(address: str, wait: float) -> Iterator[Cluster]:
    """TLS, if the scheduler needs it, comes from Dask's own configuration."""
    import dask
    from distributed import Client

    usual = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    timeout = min(usual, max(wait, _LEAST_CONNECT_SECONDS))
    # In two steps, to close one that fails. Left to the garbage collector, it can block the next client.
    client = Client.__new__(Client)
    try:
        with dask.config.set(NO_MESSAGE_LOGS):
            Client.__init__(client, address, set_as_default=False, timeout=timeout)
    except (OSError, ValueError, TypeError, RuntimeError, ImportError) as error:
        with suppress(OSError, AttributeError):
            client.close(timeout=_CLOSE_SECONDS)
        raise ClusterError(
            f"cannot connect to a Dask scheduler at {address} ({error}). Check the address, that the "
            "scheduler is running, and Dask's TLS configuration if it uses tls://"
        ) from None
    try:
        yield Cluster(client)
    finally:
        with suppress(OSError):  # a scheduler that no longer answers must not hold up the end
            client.close(timeout=_CLOSE_SECONDS)
