"""The driver's side of a task: sending it, and reading what came back."""

import operator
import pickle
import pkgutil
import secrets
import warnings
from concurrent.futures import CancelledError, Future, wait
from importlib.util import find_spec
from typing import Any, NamedTuple

from dask.task_spec import Task
from distributed import Client, KilledWorker
from distributed.client import ClosedClientError

from twindex.cluster.keeper import in_loop, lost_scheduler
from twindex.errors import ClusterError
from twindex.version import VERSION

_INLINE_BYTES = 256 << 10
_ASK_SECONDS = 10
# By name, so that the scheduler needs no twindex, and a worker without it fails in a way that can be told.
_RUN_TASK = Task(None, pkgutil.resolve_name, "twindex.cluster.tasks:run_task")


class Answer(NamedTuple):
    worker: str | None  # None if it died
    result: bytes | None  # None if the worker died, or lacks the shared value


class Sender:
    """Sends tasks that share a value. A small one goes with each, a large one only to workers that ask."""

    def __init__(self, client: Client, run: str, checks: list[bytes], shared: Any) -> None:
        self._client = client
        self._header = VERSION, run, secrets.token_hex(8), checks
        self._shared = pickle.dumps(shared, pickle.HIGHEST_PROTOCOL)
        self._stored: Any = None
        self._sent: dict[Future[Any], Any] = {}

    def send(self, name: str, function: Any, job: Any, asker: str | None) -> Future[Any]:
        """Returns a receipt, which is done once the answer is here. `asker` lacked the shared value."""
        pickled = pickle.dumps((function, job), pickle.HIGHEST_PROTOCOL)  # or Dask would walk through it
        shared = self._shared if len(self._shared) <= _INLINE_BYTES else None
        place: dict[str, Any] = {}
        if asker:
            shared, place = self._store(), {"workers": [asker], "allow_other_workers": True}
        future = self._submit(name, operator.call, _RUN_TASK, *self._header, pickled, shared, **place)

        async def fetch() -> Any:
            # If the worker dies before it hands the result over, Dask computes it again meanwhile.
            try:
                return await future
            except Exception as error:
                return error

        receipt = in_loop(self._client, fetch)
        self._sent[receipt] = future
        return receipt

    def answer(self, receipt: Future[Any]) -> Answer:
        """Raises what the task raised."""
        future = self._sent[receipt]
        outcome = CancelledError() if receipt.cancelled() else receipt.result()
        by_task = future.status == "error"
        self.withdraw(receipt)
        if not isinstance(outcome, Exception):
            return Answer(*outcome)
        if isinstance(outcome, KilledWorker):
            return Answer(None, None)
        if not by_task:
            raise lost_scheduler()
        if isinstance(outcome, ImportError):
            raise self._lacking(outcome)
        raise outcome

    def withdraw(self, receipt: Future[Any]) -> None:
        self._sent.pop(receipt).release()

    def close(self) -> None:
        for receipt in list(self._sent):
            self.withdraw(receipt)
        if self._stored:
            self._stored.release()

    def _store(self) -> Any:
        """The result of a task: unlike scattered data, Dask can make it again when its worker dies."""
        if not self._stored or self._stored.status == "error":
            self._stored = self._submit("shared", bytes, self._shared)
        return self._stored

    def _submit(self, name: str, *call: Any, **options: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                return self._client.submit(*call, key=f"{name}-{secrets.token_hex(16)}", **options)
        except (ClosedClientError, CancelledError):
            raise lost_scheduler() from None

    def _lacking(self, error: ImportError) -> ClusterError:
        async def ask() -> Any:
            return await self._client.run(find_spec, "twindex", on_error="ignore")

        answers = wait([in_loop(self._client, ask)], _ASK_SECONDS).done
        found: dict[str, Any] = next((answer.result() for answer in answers if not answer.exception()), {})
        lacking = sorted(worker for worker, spec in found.items() if spec is None)
        who = f"the worker {lacking[0]}" if lacking else "a worker"
        return ClusterError(
            f"{who} cannot import twindex ({error}). Install twindex {VERSION} on every worker, and run again"
        )
