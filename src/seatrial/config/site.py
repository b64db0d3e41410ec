"""The config's sections about where jobs run and how they are watched."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from seatrial.config.base import AnyCase, Strict, UserPath, Words
from seatrial.config.values import Megabytes, Minutes, Variables


def _one_word(value: str) -> str:
    if not value or any(character in value for character in " \t\n'\"`$;\\{}"):
        raise ValueError(f"{value!r} is not a name that Slurm uses. Remove spaces and shell characters")
    return value


ContainerRuntime = Literal["pyxis", "apptainer"]
SlurmName = Annotated[str, AfterValidator(_one_word)]


class Slurm(Strict):
    """What each job asks Slurm for. None of it is part of a run's identity."""

    account: SlurmName | None = None
    partition: SlurmName | None = None
    qos: SlurmName | None = None
    time: Minutes | None = None
    """The limit for each run; by default the tier's."""
    cpus_per_gpu: PositiveInt | None = None
    """By default the recipe's."""
    cpus_per_task: PositiveInt | None = None
    """CPUs on each node, in place of `cpus_per_gpu`."""
    exclusive: bool | None = None
    """Whether to take whole nodes; by default, if a run takes all their GPUs and no CPU count is set."""
    memory: Megabytes | None = None
    """For each node; 0 is all of it."""
    gpu_type: SlurmName | None = None
    """The GRES type, such as h100."""
    constraint: SlurmName | None = None
    reservation: SlurmName | None = None
    nodelist: Annotated[list[SlurmName], Words] = []
    exclude: Annotated[list[SlurmName], Words] = []
    extra: list[str] = []
    """More sbatch options, such as --gres=gpu:8."""
    srun: list[str] = []
    """More srun options, such as --mpi=none."""
    cpu_partition: SlurmName | None = None
    """For transcoding shards; by default `partition`."""
    transcode_cpus: PositiveInt = 8
    transcode_time: Minutes = 120
    poll_seconds: PositiveFloat = 30
    """The longest pause between two questions to Slurm about the queue."""


class Container(Strict):
    """A container around the trainer."""

    image: UserPath
    """A .sqsh file for Pyxis; a .sif file or a folder for Apptainer. It is known by its content."""
    runtime: Annotated[ContainerRuntime | None, AnyCase] = None
    """By default Apptainer for a .sif file or a folder, and otherwise Pyxis."""
    options: list[str] = []
    """More options for srun or for `apptainer exec`."""
    mounts: list[str] = []
    """Besides the release, the cache and the checkpoints, as SOURCE:TARGET."""
    python: str | None = None
    """The image's own interpreter. If given, no environment is built."""

    @property
    def chosen_runtime(self) -> ContainerRuntime:
        return self.runtime or (
            "apptainer" if self.image.suffix == ".sif" or self.image.is_dir() else "pyxis"
        )


class Site(Strict):
    """How this cluster or machine is set up."""

    modules: Annotated[list[str], Words] = []
    environment: UserPath | None = None
    """An existing conda or virtual environment, used in place of the recipe's."""
    variables: Variables = {}
    """Set for the trainer, such as NCCL_SOCKET_IFNAME."""
    container: Container | None = None
    tmpdir: UserPath | None = None
    """The trainer's TMPDIR goes under this node-local folder; by default /tmp."""
    driver: Annotated[str, Field(pattern=r"^\d+(\.\d+)*$")] | None = None
    """The nodes' NVIDIA driver, such as 570.124; by default what `doctor --on-nodes` found."""


class Watchdog(Strict):
    """Ends a run that makes no new step. Times are in seconds."""

    enabled: bool = True
    first_step: PositiveFloat = 1800
    factor: Annotated[float, Field(gt=1)] = 5
    """Times the longest pause between two logged steps so far."""
    at_least: PositiveFloat = 120
    checkpoint: NonNegativeFloat = 900
    """Added when a checkpoint is being written."""


class SanityGate(Strict):
    """Measures whether the GPUs are busy, after warm-up."""

    action: Annotated[Literal["warn", "stop", "off"], AnyCase] = "warn"
    """`stop` ends a data-bound run."""
    warmup_steps: NonNegativeInt = 3
    window: PositiveFloat = 60
    """Seconds."""


class Supervisor(Strict):
    """When a run is stopped."""

    stop_margin: NonNegativeFloat | None = None
    """Seconds before the time limit; by default a quarter of it, 120 at most. 0 leaves the stop to Slurm."""
    exit_seconds: NonNegativeFloat = 60
    """How long a trainer that has saved its last step may take to exit by itself."""
    watchdog: Watchdog = Field(default_factory=Watchdog)
    sanity_gate: SanityGate = Field(default_factory=SanityGate)
