"""Workers in Slurm jobs, which are requested, replaced when they end, and released.

dask-jobqueue writes the batch script, so its configuration files apply. The jobs are tracked here, because
its cluster class does not replace a job that was cancelled.
"""

import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twindex.cluster.base import Cluster
from twindex.cluster.credentials import credentials_path, new_credentials, write_credentials
from twindex.cluster.scheduler import own_scheduler
from twindex.errors import ClusterError
from twindex.settings.cluster import SlurmSettings

if TYPE_CHECKING:
    from distributed import Client

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds between looks at the queue, while workers are missing
_COMMAND_SECONDS = 120
_RELEASE_SECONDS = 10
_MOST_FAILED_ROUNDS = 3


class _SlurmCluster(Cluster):
    scales_itself = False

    def __init__(
        self, client: "Client", settings: SlurmSettings, folder: Path, script: str, credentials: bytes
    ) -> None:
        super().__init__(client)
        self._settings, self._folder, self._script, self._credentials = settings, folder, script, credentials
        self._name = folder.name  # of every job of this run, and of no other
        self._jobs: set[str] = set()
        self._workers, self._pause, self._next_look = 0, _FIRST_PAUSE, 0.0
        self._failures = 0  # jobs that ended since there last was a worker
        self._accepted = False  # whether Slurm has taken any job
        self._trouble = ""  # why the last look failed

    def tend(self, workers: int) -> None:
        if workers < self._workers:
            self._pause, self._next_look = _FIRST_PAUSE, 0.0
        self._workers = workers
        if workers:
            self._failures = 0
        if workers >= self._settings.jobs * self._settings.cores or time.monotonic() < self._next_look:
            return
        try:
            self._replace_ended()
            self._trouble = ""
        except _CommandError as error:
            # A busy controller, or a limit on jobs, need not end a run that has some.
            if not self._accepted:
                raise ClusterError(f"Slurm refused the job ({error}). Check [cluster.slurm]") from None
            self._trouble = str(error)
        self._next_look = time.monotonic() + self._pause
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)

    def advice(self) -> str:
        try:
            states = ", ".join(sorted(set(self._queue(timeout=_RELEASE_SECONDS).values())))
        except _CommandError as error:
            states = str(error)
        said = "; ".join(filter(None, (states, self._trouble))) or "no job is queued"
        return f"Slurm says: {said}. Ask for less, or for another partition"

    def release(self) -> None:
        """By name, which also finds a job whose `sbatch` gave no answer."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        with suppress(_CommandError):  # the jobs then leave by themselves, as the scheduler has gone
            _slurm("scancel", "--me", f"--name={self._name}", timeout=_RELEASE_SECONDS)
            while self._queue(timeout=_RELEASE_SECONDS) and time.monotonic() < deadline:
                time.sleep(0.25)

    def _replace_ended(self) -> None:
        if self._accepted:
            queued = {job for job, state in self._queue().items() if not state.startswith("COMPLETING")}
            ended, self._jobs = self._jobs - queued, queued
            self._failures += 0 if self._workers else len(ended)
            if self._failures >= _MOST_FAILED_ROUNDS * self._settings.jobs:
                raise ClusterError(f"Slurm jobs keep ending before their workers join. {self._why(ended)}")
        # A job whose connection was refused, if only by a firewall, has removed the file.
        if not credentials_path(self._folder).exists():
            write_credentials(self._folder, self._credentials)
        log = str(self._folder).replace("%", "%%") + "/%j.log"
        options = ["--parsable", f"--job-name={self._name}", f"--output={log}", f"--error={log}"]
        while len(self._jobs) < self._settings.jobs:
            self._jobs.add(_slurm("sbatch", *options, input=self._script).strip().partition(";")[0])
            self._accepted = True

    def _queue(self, **options: Any) -> dict[str, str]:
        listing = _slurm(
            "squeue", "--me", "--all", "-h", f"--name={self._name}", "-o", "%i %T (%r)", **options
        )
        return dict(line.split(" ", 1) for line in listing.splitlines())

    def _why(self, ended: set[str]) -> str:
        for job in sorted(ended):
            log = self._folder / f"{job}.log"
            with suppress(OSError, IndexError):
                last = log.read_text(errors="replace").strip().splitlines()[-1]
                return f"{log} ends with: {last}. Check `python`, `setup` and `interface` in [cluster.slurm]"
        return f"They wrote no log: check that every node can write to {self._folder.parent}"


def prepare_slurm() -> None:
    """Check that jobs can be submitted from here. Call it before `slurm_cluster`, in the main thread."""
    if not shutil.which("sbatch"):
        raise ClusterError("there is no `sbatch` on PATH; run this job on a node that can submit to Slurm")
    # Importing dask-jobqueue sets a handler for Ctrl-C, which would end a stopped run with exit code 0.
    handler = signal.getsignal(signal.SIGINT)
    try:
        import dask_jobqueue  # noqa: F401
    except ImportError:
        raise ClusterError("Slurm needs dask-jobqueue; install twindex with its `slurm` extra") from None
    except ValueError:
        raise ClusterError("dask-jobqueue loads only in the main thread; import it there first") from None
    if signal.getsignal(signal.SIGINT) != handler:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def slurm_cluster(settings: SlurmSettings, modules: Sequence[str] = ()) -> Iterator[Cluster]:
    """The workers will have imported `modules`. The first jobs are requested by the first `tend`."""
    host, credentials = _host(settings), new_credentials()
    with ExitStack() as stack:
        folder = stack.enter_context(_private_folder(Path(settings.folder).expanduser().absolute()))
        write_credentials(folder, credentials)
        client, address = stack.enter_context(own_scheduler(host, folder))
        script = _script(settings, address, folder, modules)
        cluster = _SlurmCluster(client, settings, folder, script, credentials)
        stack.callback(cluster.release)
        yield cluster


def _host(settings: SlurmSettings) -> str:
    import dask
    from distributed.utils import get_ip, get_ip_interface

    interface = settings.interface or dask.config.get("jobqueue.slurm.interface")
    try:
        return str(get_ip_interface(interface) if interface else get_ip())
    except ValueError as error:
        raise ClusterError(f"cannot use the `interface` of [cluster.slurm]: {error}") from None


def _script(settings: SlurmSettings, scheduler: str, folder: Path, modules: Sequence[str]) -> str:
    from dask_jobqueue.slurm import SLURMJob

    arguments = [f"--folder={folder}", f"--count={settings.cores}", *(f"--module={name}" for name in modules)]
    job = SLURMJob(
        scheduler,
        name="twindex",
        cores=settings.cores,
        processes=settings.cores,
        memory=settings.memory_bytes,
        queue=settings.partition,
        account=settings.account,
        walltime=settings.walltime,
        job_extra_directives=list(settings.directives) or None,
        job_script_prologue=list(settings.setup) or None,
        python=f"exec {shlex.quote(settings.python or sys.executable)} -P",
        worker_command="twindex.cluster.slurm_crew",
        worker_extra_args=[shlex.quote(argument) for argument in arguments],
    )
    return str(job.job_script())


@contextmanager
def _private_folder(parent: Path) -> Iterator[Path]:
    """For the credentials and the jobs' logs. After a failure the logs stay."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="twindex-", dir=parent))
    except OSError as error:
        raise ClusterError(
            f"cannot write to {parent}: {error.strerror}; set `folder` in [cluster.slurm]"
        ) from None
    try:
        yield folder
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        credentials_path(folder).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


class _CommandError(Exception):
    pass


def _slurm(*command: str, timeout: float = _COMMAND_SECONDS, input: str = "") -> str:
    try:
        # In a session of its own, or Ctrl-C would end the very command that releases the jobs.
        result = subprocess.run(
            command, input=input, capture_output=True, text=True, timeout=timeout, start_new_session=True
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _CommandError(f"{command[0]}: {error}") from None
    if result.returncode:
        raise _CommandError("; ".join(result.stderr.strip().splitlines()))
    return result.stdout
