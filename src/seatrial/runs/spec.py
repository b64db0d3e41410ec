"""An attempt's spec, frozen when it is submitted. The job reads this and never the config."""

from pathlib import Path
from typing import Any, Literal

from seatrial.config.launch import Checkpoints
from seatrial.config.logs import LogFormat
from seatrial.config.settings import BackendName
from seatrial.config.site import Supervisor
from seatrial.inputs.dataset.record import DatasetRecord
from seatrial.inputs.dataset.request import DatasetRequest
from seatrial.inputs.hub.assets import AssetRecord
from seatrial.inputs.release import Release
from seatrial.plan.command import Command
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Device, Run
from seatrial.records import Frozen, Record
from seatrial.runtimes.base import Image

SCRATCH_PREFIX = "seatrial-"
RANK_WRAPPER = Path(__file__).parents[1] / "job/node/rank.sh"


def scratch_name(token: str, task: int) -> str:
    return f"{SCRATCH_PREFIX}{token}-{task}"


class NodeNeeds(Frozen):
    gpu_model: str | None = None
    driver: str | None = None
    glibc: str | None = None
    compute_capability: str | None = None
    shm_gb: float = 0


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
    release_label: str
    device: Device
    backend: BackendName
    minutes: int
    cpus_per_node: int
    stop_step: int | None
    resume: Resume | None = None
    automatic: bool = False
    """Made by `retries`, not by the user."""
    kind: Literal["per_node", "per_gpu", "driver"]
    command: Command
    variables: dict[str, str]
    workdir: Path
    output_dir: Path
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
    logs: LogFormat
    log_variables: dict[str, int] = {}
    silent_steps: int
    checkpoints: Checkpoints
    waive: list[str] = []
    supervisor: Supervisor

    @classmethod
    def migrate(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Format 1 had fields for Slurm and Pyxis alone, and the rank wrapper in another folder."""
        options = dict(word.removeprefix("--container-").split("=", 1) for word in data["container"])
        image = None
        if options:
            mounts = options["mounts"].split(",")
            mounts = [mount for mount in mounts if not mount.endswith(("<tmp>", "/seatrial/launch/node"))]
            image = {"path": options["image"], "mounts": mounts, "workdir": options["workdir"]}
        moved = {
            part: [
                str(RANK_WRAPPER) if word.endswith("/seatrial/launch/node/rank.sh") else word
                for word in data["command"][part]
            ]
            for part in ("launcher", "program")
        }
        return data | {
            "backend": "slurm" if data["on_slurm"] else "local",
            "launch_options": data["srun"],
            "container": image,
            "command": data["command"] | moved,
        }

    @property
    def tasks_per_node(self) -> int:
        return self.run.shape.gpus_per_node if self.kind == "per_gpu" else 1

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
