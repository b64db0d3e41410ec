"""One task's place in the run, and the commands and variables that follow from it."""

import os
from dataclasses import dataclass
from pathlib import Path

from seatrial.inputs.caches import inherited
from seatrial.plan.command import fill
from seatrial.probe import HOOK
from seatrial.runs.spec import ANY_CHECKPOINT, RANK_WRAPPER, Spec, scratch_name
from seatrial.runtimes import runtime_for
from seatrial.runtimes.base import Runtime

_FLIGHT_RECORDER = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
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
    def waits(self) -> Path:
        """The folder of the node's first task in which all of its ranks note their waits for data."""
        return self.spec.tmpdir / scratch_name(self.spec.token, self.number - self.local_rank) / "waits"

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
        paths += ["<inherited>"] * (isolated and "<inherited>" not in paths[1])
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if spec.device == "gpu" and spec.supervisor.sanity_gate.action != "off":
            variables["SEATRIAL_LOADER_WAITS"] = str(self.waits)
        if self.probe:
            variables |= {"SEATRIAL_PROBE": str(self.probe), "SEATRIAL_NODE": self.node}
            # Recent versions of torch keep the Flight Recorder on, and know the first name.
            if not {*_FLIGHT_RECORDER} & {*variables, *before}:
                variables |= dict.fromkeys(_FLIGHT_RECORDER, "2000")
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
        return outside if self.runtime.isolated else outside | self.own_variables() | more

    def wrapped(self, argv: list[str], more: dict[str, str]) -> list[str]:
        """Return a command inside the run's runtime. All of a node's tasks may share one container."""
        ours = [RANK_WRAPPER.parent, HOOK.parent, self.spec.tmpdir]
        return self.runtime.wrap(argv, self.own_variables() | more, ours)

    def trainer(self, profile: Path, checkpoint: str | None = None) -> list[str]:
        """Return the trainer's command. Its arguments are users' text, in which no placeholder is filled."""
        command = (checkpoint and self.spec.resuming) or self.spec.command
        profiler = [*_NSYS, "--force-overwrite=true", f"--output={profile}"]
        words = profiler * (self.spec.nsys and self.number == 0) + command.launcher + command.program
        words = [*map(self.fill, words), *command.arguments]
        return [word.replace(ANY_CHECKPOINT, checkpoint) for word in words] if checkpoint else words
