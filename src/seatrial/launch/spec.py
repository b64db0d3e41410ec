"""An attempt's spec, frozen when it is submitted. The job reads this and never the config."""

from pathlib import Path
from typing import Literal

from seatrial.config.launch import Checkpoints
from seatrial.config.logs import LogFormat
from seatrial.config.site import Supervisor
from seatrial.dataset.record import DatasetRecord
from seatrial.dataset.request import DatasetRequest
from seatrial.plan.command import Command
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Device, Run
from seatrial.records import Frozen, Record
from seatrial.staging.assets import AssetRecord
from seatrial.staging.release import Release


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
    token: str
    """Unique to the attempt; it names the Slurm job, the checkpoints' folder and the nodes' scratch."""
    created_at: str
    recipe: str
    run: Run
    identity: Identity
    release_label: str
    device: Device
    on_slurm: bool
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
    srun: list[str] = []
    container: list[str] = []
    """Pyxis options."""
    nsys: bool = False
    needs: NodeNeeds
    logs: LogFormat
    log_variables: dict[str, int] = {}
    silent_steps: int
    checkpoints: Checkpoints
    waive: list[str] = []
    supervisor: Supervisor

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
