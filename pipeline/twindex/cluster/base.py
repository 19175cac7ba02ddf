"""What a run needs from a cluster, and the two kinds that someone else looks after."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from twindex.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client as Client


class Cluster:
    def __init__(self, client: "Client") -> None:
        self.client = client

    def tend(self) -> None:
        """Called often while tasks run, to replace lost workers."""


@contextmanager
def existing_cluster(address: str) -> Iterator[Cluster]:
    """TLS, if the scheduler needs it, comes from Dask's own configuration."""
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"cannot connect to a Dask scheduler at {address} ({error}). Check the address, that the "
            "scheduler is running, and Dask's TLS configuration if it uses tls://"
        ) from None
    try:
        yield Cluster(client)
    finally:
        client.close()
