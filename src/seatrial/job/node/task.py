"""One task's place in the run, and the commands and variables that follow from it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.inputs.caches import inherited
from seatrial.job import reads
from seatrial.plan.command import fill
from seatrial.probe import HOOK
from seatrial.runs.spec import ANY_CHECKPOINT, RANK_WRAPPER, Spec, scratch_name
from seatrial.runtimes import runtime_for
from seatrial.runtimes.base import Runtime

_FLIGHT_RECORDER = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_RECORDED_COLLECTIVES = "2000"
_NSYS = ["nsys", "profile", "--trace=cuda,nvtx,osrt", "--sample=none", "--cuda-memory-usage=true"]


@dataclass(frozen=True)
class Task:
    spec: Spec
    number: int
    node: str
    job_id: str
    probe: Path | None = None
    master_addr: str = ""
    port: str = ""
    """With `master_addr`, known once every node is ready."""
    service_token: str = field(default="", repr=False)

    @property
    def node_rank(self) -> int:
        return self.number // self.spec.tasks_per_node

    @property
    def local_rank(self) -> int:
        return self.number % self.spec.tasks_per_node

    @property
    def tmp(self) -> Path:
        return self.spec.tmpdir / scratch_name(self.spec.token, self.number)

    @property
    def stacks(self) -> Path:
        return self.tmp / "stacks"

    @property
    def _node_tmp(self) -> Path:
        """The folder of the node's first task, which all of its ranks share."""
        return self.spec.tmpdir / scratch_name(self.spec.token, self.number - self.local_rank)

    @property
    def waits(self) -> Path:
        """The folder in which the node's ranks note their waits for data."""
        return self._node_tmp / "waits"

    @property
    def reads_log(self) -> Path:
        return self._node_tmp / "reads.log"

    @property
    def runtime(self) -> Runtime:
        spec, name = self.spec, scratch_name(self.spec.token, self.node_rank)
        return runtime_for(spec.modules, spec.container, node=self.node, name=name, gpus=spec.device == "gpu")

    def fill(self, text: str, inherited_value: str = "") -> str:
        names = ("node_rank", "node", "master_addr", "port", "job_id", "tmp")
        return fill(text, {name: str(getattr(self, name)) for name in names} | {"inherited": inherited_value})

    def own_variables(self) -> dict[str, str]:
        """Return the variables that Seatrial sets. An isolated runtime fills in `<inherited>` itself."""
        spec, before, isolated = self.spec, inherited(), self.runtime.isolated
        variables = {"TMPDIR": str(self.tmp), "SEATRIAL_STACKS": str(self.stacks)}
        for name, value in spec.variables.items():
            variables[name] = self.fill(value, "<inherited>" if isolated else before.get(name, ""))
        paths = [str(HOOK), variables.get("PYTHONPATH", "")]
        if isolated and "<inherited>" not in paths[1]:
            paths.append("<inherited>")
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        variables |= reads.trainer_variables(spec, self.reads_log)
        if spec.device == "gpu" and spec.supervisor.sanity_gate.action != "off":
            variables["SEATRIAL_LOADER_WAITS"] = str(self.waits)
        if self.probe:
            variables |= {"SEATRIAL_PROBE": str(self.probe), "SEATRIAL_NODE": self.node}
            # Recent versions of torch keep the Flight Recorder on, and know the first name.
            if not {*_FLIGHT_RECORDER} & {*variables, *before}:
                variables |= dict.fromkeys(_FLIGHT_RECORDER, _RECORDED_COLLECTIVES)
        if spec.share_gpu:
            variables["SEATRIAL_SHARE_GPU"] = "1"
        if spec.kind == "per_gpu":
            # Slurm's own names too, for trainers that read them, so that they also run without Slurm.
            variables |= dict.fromkeys(("RANK", "SLURM_PROCID"), str(self.number))
            variables |= dict.fromkeys(("LOCAL_RANK", "SLURM_LOCALID"), str(self.local_rank))
            variables |= dict.fromkeys(("WORLD_SIZE", "SLURM_NTASKS"), str(spec.tasks))
            variables |= {"MASTER_ADDR": self.master_addr, "MASTER_PORT": self.port}
        return variables

    def environment(self, more: dict[str, str]) -> dict[str, str]:
        """Return the environment in which to start a command that `wrapped` gave."""
        stale = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
        outside = {name: value for name, value in inherited().items() if name not in stale}
        outside |= self._service_variables(outside)
        return outside if self.runtime.isolated else outside | self.own_variables() | more

    def _service_variables(self, outside: dict[str, str]) -> dict[str, str]:
        """Make a Ray cluster that we start demand a token, unless the user has chosen its mode.

        Ray before 2.52 ignores these. They are no `own_variables`, which a container gets as arguments.
        """
        is_chosen = "RAY_AUTH_MODE" in outside or "RAY_AUTH_MODE" in self.spec.variables
        if is_chosen or not (self.service_token and self.spec.command.head):
            return {}
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.service_token}

    def gpus_for_services(self) -> dict[str, str]:
        """With `share_gpu`, name the one GPU once for each rank, since Ray gives each actor one name."""
        if not self.spec.share_gpu:
            return {}
        shared = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        return {"CUDA_VISIBLE_DEVICES": ",".join([shared] * self.spec.run.shape.gpus_per_node)}

    def wrapped(self, argv: list[str], more: dict[str, str]) -> list[str]:
        """Return a command inside the run's runtime. All of a node's tasks may share one container."""
        ours = [RANK_WRAPPER.parent, HOOK.parent, self.spec.tmpdir]
        return self.runtime.wrap(argv, self.own_variables() | more, ours)

    def trainer(self, profile: Path, checkpoint: str | None = None) -> list[str]:
        """Return the trainer's command. Its arguments are users' text, in which no placeholder is filled."""
        command = (checkpoint and self.spec.resuming) or self.spec.command
        words = [*command.launcher, *command.program]
        if self.spec.nsys and self.number == 0:
            words = [*_NSYS, "--force-overwrite=true", f"--output={profile}", *words]
        words = [*map(self.fill, words), *command.arguments]
        return [word.replace(ANY_CHECKPOINT, checkpoint) for word in words] if checkpoint else words
