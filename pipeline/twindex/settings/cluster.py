"""Where the work runs. These settings are never stored."""

from typing import Annotated, Self

from pydantic import ByteSize, Field, TypeAdapter, ValidationError, field_validator, model_validator

from twindex.settings.base import Settings

DEFAULT_WAIT = 600
_CORE_BYTES = 2 << 30
_GPU_WORKER_BYTES = 8 << 30
_LEAST_CORE_BYTES = 256 << 20

_Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]


class SlurmSettings(Settings):
    """What is left at None comes from dask-jobqueue's configuration, if it says anything."""

    jobs: int = Field(default=1, ge=1)
    """Slurm jobs to keep in the queue."""
    cores: int = Field(default=1, ge=1)
    """Cores of each job. Each core runs one worker process."""
    gpus: int = Field(default=0, ge=0)
    """GPUs of each job, for a PyTorch descriptor. Each gets one more core, and a worker on it."""
    memory: str | None = None
    """Of each job, as in "16 GiB". None is 2 GiB for each core, and 8 GiB for each GPU."""
    walltime: _Line | None = None
    partition: _Line | None = None
    account: _Line | None = None
    directives: list[_Line] = Field(default=[])
    """Further `sbatch` options, such as "--qos=low"."""
    setup: list[str] = Field(default=[])
    """Shell lines that run before the workers start. They are part of the batch script."""
    python: _Line | None = None
    """The nodes' interpreter. None is the driver's own."""
    interface: _Line | None = None
    """The driver's network interface that the nodes can reach."""
    folder: _Line = "~/.twindex"
    """For the credentials and logs of a run. Every node must see it."""

    @property
    def memory_bytes(self) -> int:
        return (
            _bytes(self.memory) if self.memory else self.cores * _CORE_BYTES + self.gpus * _GPU_WORKER_BYTES
        )

    @field_validator("memory")
    @classmethod
    def _is_size(cls, memory: str | None) -> str | None:
        if memory is not None and _bytes(memory) < _LEAST_CORE_BYTES:
            raise ValueError(f'{memory!r} is too little for a worker; give a unit, as in "16 GiB"')
        return memory


class ClusterSettings(Settings):
    workers: int | None = Field(default=None, ge=1)
    """Worker processes to start. None is one for each core, as far as memory allows."""

    scheduler: str | None = Field(default=None, min_length=1)
    """The address of a running Dask scheduler to use instead."""

    slurm: SlurmSettings | None = None
    """Or the Slurm jobs to request."""

    wait: float = Field(default=DEFAULT_WAIT, gt=0)
    """Seconds without any worker, or without a word from the scheduler, after which a run gives up."""

    dashboard: bool = False
    """Serve Dask's dashboard on 127.0.0.1. Not for a running scheduler, which has its own."""

    dask_report: str | None = Field(default=None, min_length=1)
    """An HTML file to write Dask's performance report to."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.workers, self.scheduler, self.slurm)) > 1:
            raise ValueError("give only one of workers, scheduler and slurm")
        return self


def _bytes(size: str) -> int:
    # To Slurm, "16G" means GiB.
    text = f"{size}iB" if size.upper().endswith(("K", "M", "G", "T")) else size
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise ValueError(f'{size!r} is not a size such as "16 GiB"') from None
