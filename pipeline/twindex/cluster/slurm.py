"""Workers in Slurm jobs, through dask-jobqueue's `SLURMCluster`.

That class never looks at the queue: it does not replace a job that was cancelled or ran out of time, and
cannot say why no worker comes. Those two things are done here.
"""

import asyncio
import logging
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twindex.cluster.base import Cluster, connect
from twindex.cluster.config import NO_MESSAGE_LOGS, dask_config, free_port
from twindex.cluster.credentials import credentials_path, new_credentials, security_from, write_credentials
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

    def __init__(self, client: "Client", jobqueue: Any, settings: SlurmSettings, folder: Path) -> None:
        super().__init__(client)
        self._jobqueue, self._settings, self._folder = jobqueue, settings, folder
        self.expects_gpus = settings.gpus > 0
        self._credentials = credentials_path(folder).read_bytes()
        self._connected, self._pause, self._next_look = 0, _FIRST_PAUSE, 0.0
        self._failures = 0  # jobs that ended since there last was a worker
        self._accepted = False  # whether Slurm has taken any job
        self._trouble = ""  # why the last look failed

    def replace_lost_workers(self, connected: int) -> None:
        if connected < self._connected:
            self._pause, self._next_look = _FIRST_PAUSE, 0.0
        self._connected = connected
        if connected:
            self._failures = 0
        wanted = self._settings.jobs * (self._settings.cores + self._settings.gpus)
        if connected >= wanted or time.monotonic() < self._next_look:
            return
        try:
            self._forget_ended_jobs()
            self._request_jobs()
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
            states = ", ".join(sorted(set(_queue(self._folder.name, _RELEASE_SECONDS).values())))
        except _CommandError as error:
            states = str(error)
        said = "; ".join(filter(None, (states, self._trouble))) or "no job is queued"
        return f"Slurm says: {said}. Ask for less, or for another partition"

    def _forget_ended_jobs(self) -> None:
        if not self._accepted:
            return
        queue = _queue(self._folder.name, _COMMAND_SECONDS)
        ended = []
        for name, job in list(self._jobqueue.workers.items()):
            if queue.get(job.job_id, "COMPLETING").startswith("COMPLETING"):
                del self._jobqueue.worker_spec[name], self._jobqueue.workers[name]
                self._jobqueue.sync(job.close)
                ended += [job.job_id] if job.job_id else []
        self._failures += 0 if self._connected else len(ended)
        if self._failures >= _MOST_FAILED_ROUNDS * self._settings.jobs:
            raise ClusterError(f"Slurm jobs keep ending before their workers join. {self._why(ended)}")

    def _request_jobs(self) -> None:
        # A job whose connection was refused, if only by a firewall, has removed the file.
        if not credentials_path(self._folder).exists():
            write_credentials(self._folder, self._credentials)

        async def scale() -> None:
            self._jobqueue.scale(jobs=self._settings.jobs)
            await self._jobqueue  # until every `sbatch` has answered

        try:
            self._jobqueue.sync(scale)
        finally:
            self._accepted |= any(job.job_id for job in self._jobqueue.workers.values())

    def _why(self, ended: list[str]) -> str:
        for job in ended:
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
def slurm_cluster(settings: SlurmSettings, dashboard: bool, profile: bool) -> Iterator[Cluster]:
    """A scheduler in this process. The first `replace_lost_workers` requests the jobs."""
    import dask

    host, port = _host(settings), free_port() if dashboard else 0
    with ExitStack() as stack:
        folder = _private_folder(Path(settings.folder).expanduser().absolute())
        stack.callback(_remove_credentials, folder)
        write_credentials(folder, new_credentials())
        # These two are read whenever a worker comes or goes.
        timeout = "distributed.deploy.lost-worker-timeout"
        stack.enter_context(dask.config.set(NO_MESSAGE_LOGS | {timeout: dask_config()[timeout]}))
        with dask.config.set(dask_config(port, profile)):
            jobqueue = _jobqueue(settings, host, folder, port, dashboard or profile)
        stack.callback(jobqueue.close)
        client = stack.enter_context(connect(jobqueue.scheduler_address, security=security_from(folder)))
        stack.callback(_release, folder.name)
        cluster = _SlurmCluster(client, jobqueue, settings, folder)
        cluster.dashboard_port = port
        yield cluster
    if not cluster.failed:
        shutil.rmtree(folder, ignore_errors=True)


def _jobqueue(settings: SlurmSettings, host: str, folder: Path, dashboard_port: int, profile: bool) -> Any:
    """A `SLURMCluster` with no jobs yet. dask-jobqueue's configuration files apply to its batch script."""
    from dask_jobqueue.slurm import SLURMCluster, SLURMJob
    from distributed.deploy.spec import ProcessInterface

    log = str(folder).replace("%", "%%") + "/%j.log"
    sbatch = "sbatch", "--parsable", f"--job-name={folder.name}", f"--output={log}", f"--error={log}"

    class Job(SLURMJob):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            # It would put the credentials' path into the script without quotes. `--folder` names them.
            super().__init__(*arguments, **options | {"security": None})  # type: ignore[no-untyped-call]
            if settings.gpus:  # here, so that the directives of dask-jobqueue's configuration stay
                self.job_header = f"{self.job_header}\n#SBATCH --gres=gpu:{settings.gpus}"

        async def _submit_job(self, script: str) -> str:
            return await asyncio.to_thread(_slurm, *sbatch, script)

        async def close(self) -> None:
            await ProcessInterface.close(self)  # `_release` cancels all jobs with one command

    arguments = [f"--folder={folder}", f"--nworkers={settings.cores}", *(["--profile"] if profile else [])]
    arguments += [f"--gpus={settings.gpus}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    return SLURMCluster(
        job_cls=Job,  # type: ignore[arg-type]
        cores=settings.cores,
        processes=settings.cores,
        job_cpu=settings.cores + settings.gpus if settings.gpus else None,
        memory=settings.memory_bytes,
        queue=settings.partition,
        account=settings.account,
        walltime=settings.walltime,
        job_extra_directives=list(settings.directives) or None,
        job_script_prologue=list(settings.setup) or None,
        python=f"exec {shlex.quote(settings.python or sys.executable)} -P",
        worker_command="twindex.cluster.slurm_job",
        worker_extra_args=[shlex.quote(argument) for argument in arguments],
        interface="",  # that setting is the driver's, and the nodes' names may differ
        security=security_from(folder),
        scheduler_options={
            "host": host,
            "dashboard": bool(dashboard_port),
            "dashboard_address": f"127.0.0.1:{dashboard_port}",
        },
        silence_logs=logging.CRITICAL,
    )


def _host(settings: SlurmSettings) -> str:
    import dask
    from distributed.utils import get_ip, get_ip_interface

    interface = settings.interface or dask.config.get("jobqueue.slurm.interface")
    try:
        return str(get_ip_interface(interface) if interface else get_ip())
    except ValueError as error:
        raise ClusterError(f"cannot use the `interface` of [cluster.slurm]: {error}") from None


def _private_folder(parent: Path) -> Path:
    """For the credentials and the jobs' logs. Its name is also that of every job of this run."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="twindex-", dir=parent))
    except OSError as error:
        raise ClusterError(
            f"cannot write to {parent}: {error.strerror}; set `folder` in [cluster.slurm]"
        ) from None


def _remove_credentials(folder: Path) -> None:
    credentials_path(folder).unlink(missing_ok=True)
    with suppress(OSError):  # unless it holds logs
        folder.rmdir()


def _queue(name: str, timeout: float) -> dict[str, str]:
    """The state of each job of that name, by its number."""
    listing = _slurm("squeue", "--me", "--all", "-h", f"--name={name}", "-o", "%i %T (%r)", timeout=timeout)
    return dict(line.split(" ", 1) for line in listing.splitlines())


def _release(name: str) -> None:
    """Cancel the jobs by name, which also finds one whose `sbatch` gave no answer, and wait for their end."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    with suppress(_CommandError):  # the jobs then leave by themselves, as the scheduler has gone
        _slurm("scancel", "--me", f"--name={name}", timeout=_RELEASE_SECONDS)
        while _queue(name, _RELEASE_SECONDS) and time.monotonic() < deadline:
            time.sleep(0.25)


class _CommandError(Exception):
    pass


def _slurm(*command: str, timeout: float = _COMMAND_SECONDS) -> str:
    try:
        # In a session of its own, or Ctrl-C would end the very command that releases the jobs.
        result = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=timeout, start_new_session=True
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _CommandError(f"{command[0]}: {error}") from None
    if result.returncode:
        raise _CommandError("; ".join(result.stderr.strip().splitlines()))
    return result.stdout
