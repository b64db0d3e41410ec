"""An attempt's spec, frozen when it is submitted. The job reads this and never the config."""

from pathlib import Path
from typing import Any, Literal

from seatrial.config.checks import Checks
from seatrial.config.launch import Checkpoints
from seatrial.config.logs import LogFormat
from seatrial.config.settings import BackendName
from seatrial.config.site import Supervisor
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import DatasetRequest
from seatrial.inputs.hub.assets import AssetRecord
from seatrial.inputs.release import Release, ReleaseFiles
from seatrial.plan.command import Command
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Device, Run
from seatrial.records import Frozen, Record
from seatrial.runs.further_starts import PlannedStart
from seatrial.runs.prepared import Preparation
from seatrial.runs.reads import Origin
from seatrial.runs.rehearsals import PlannedRehearsal
from seatrial.runs.trials import FurtherLaunch, TrialKind
from seatrial.runtimes.base import Image

ANY_CHECKPOINT = "ANY_CHECKPOINT"
SCRATCH_PREFIX = "seatrial-"
RANK_WRAPPER = Path(__file__).parents[1] / "job/node/rank.sh"
_PROFILER_SECONDS = 180


def scratch_name(token: str, task: int) -> str:
    return f"{SCRATCH_PREFIX}{token}-{task}"


class NodeNeeds(Frozen):
    gpu_model: str | None = None
    driver: str | None = None
    glibc: str | None = None
    compute_capability: str | None = None
    shm_gb: float = 0
    gpu_affinity: bool = False


class SurveyedFolder(Frozen):
    path: Path
    written: bool


class Resume(Frozen):
    attempt: int
    step: int
    path: Path


class Spec(Record):
    format: int = 2
    token: str
    """Unique to the attempt; it names the job, the checkpoints' folder and the nodes' scratch."""
    created_at: str
    recipe: str
    run: Run
    identity: Identity
    origin: Origin | None = None
    """What the run was submitted for, beyond its identity. None if it is from before reads were recorded."""
    release_label: str
    device: Device
    backend: BackendName
    minutes: int
    share_gpu: bool = False
    cpus_per_node: int
    """0 stands for all of a node's."""
    stop_step: int | None
    resume: Resume | None = None
    automatic: bool = False
    """Whether `retries`, and not the user, asked for this attempt."""
    kind: Literal["per_node", "per_gpu", "driver"]
    command: Command
    resuming: Command | None = None
    """The command for a restart inside the job, in which ANY_CHECKPOINT stands for the checkpoint."""
    python: str | None = None
    service_home: dict[str, str] = {}
    variables: dict[str, str]
    workdir: Path
    output_dir: Path
    original_output: Path | None = None
    """In a further start, where the run's own output folder lies while a stand-in has its path."""
    cache_dir: Path | None = None
    tmpdir: Path
    data_root: Path | None = None
    node_local: Path | None = None
    """Where each node copies the dataset."""
    modules: list[str] = []
    launch_options: list[str] = []
    """The site's options for the program with which the back end starts the agents."""
    container: Image | None = None
    nsys: bool = False
    needs: NodeNeeds
    surveyed: dict[str, SurveyedFolder] = {}
    """The folders that the nodes try, for `doctor --on-nodes`."""
    logs: LogFormat
    log_variables: dict[str, int] = {}
    silent_steps: int
    checkpoints: Checkpoints
    waive: list[str] = []
    supervisor: Supervisor
    checks: Checks | None = None
    """None if the attempt was submitted before there were any."""
    resumes: bool | None = None
    trials: dict[TrialKind, FurtherLaunch] = {}
    same_batch: Path | None = None
    """Only stored `same-batch` runs have it: the folder of the batch that every rank got."""
    starts: list[PlannedStart] = []
    """The further starts that follow the resume trials."""
    preparation: Preparation | None = None
    """The recipe's `prepare_once`, which the job makes first unless another has."""
    rehearsals: list[PlannedRehearsal] = []
    """Set for a job that rehearses these runs, and trains none."""
    records_reads: bool = True
    """False in a further start whose reads are no inputs of the run."""
    may_be_repeated: bool = True
    """Whether a check may train the run again unasked."""

    @classmethod
    def migrate(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Convert format 1, which had fields for Slurm and Pyxis."""
        options = dict(word.removeprefix("--container-").split("=", 1) for word in data["container"])
        image = None
        if options:
            mounts = options["mounts"].split(",")
            mounts = [mount for mount in mounts if not mount.endswith(("<tmp>", "/seatrial/launch/node"))]
            image = {"path": options["image"], "mounts": mounts, "workdir": options["workdir"]}
        return data | {
            "backend": "slurm" if data["on_slurm"] else "local",
            "launch_options": data["srun"],
            "container": image,
            "may_be_repeated": False,
        }

    @property
    def profiler_seconds(self) -> int:
        """The time that the profiler gets to write its report, once the trainer has ended."""
        return _PROFILER_SECONDS if self.nsys else 0

    @property
    def probed(self) -> bool:
        return bool(self.checks and self.checks.need_the_probe)

    @property
    def tasks_per_node(self) -> int:
        return self.run.shape.gpus_per_node if self.kind == "per_gpu" else 1

    @property
    def gpus_per_node(self) -> int:
        """The GPUs that the run needs on each node."""
        if self.device == "cpu":
            return 0
        return 1 if self.share_gpu else self.run.shape.gpus_per_node

    @property
    def tasks(self) -> int:
        return self.run.shape.nodes * self.tasks_per_node

    @property
    def resumed_from(self) -> int:
        return self.resume.step if self.resume else 0


class Manifests(Record):
    """The inputs as they were at submission. They can be long, so they lie beside the spec."""

    release_dir: Path
    release: Release
    cache: Path
    environment_dir: Path | None
    environment_is_ours: bool
    packages: dict[str, str]
    assets: dict[str, AssetRecord]
    dataset_request: DatasetRequest | None
    dataset: DatasetRecord | None
    container_image: Path | None = None
    container_stamp: list[int] = []
    container_digest: str | None = None
    release_files: ReleaseFiles | None = None
