"""One task's place in the run, and the commands and variables that follow from it."""

import os
from dataclasses import dataclass
from pathlib import Path

from seatrial.inputs.caches import inherited
from seatrial.job.node.stacks import HOOK
from seatrial.plan.command import fill
from seatrial.runs.spec import RANK_WRAPPER, Spec, scratch_name
from seatrial.runtimes import runtime_for

_NSYS = ["nsys", "profile", "--trace=cuda,nvtx,osrt", "--sample=none", "--cuda-memory-usage=true"]


@dataclass(frozen=True)
class Task:
    spec: Spec
    number: int
    node: str
    job_id: str
    master_addr: str
    port: str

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

    def fill(self, text: str, inherited_value: str = "") -> str:
        names = ("node_rank", "node", "master_addr", "port", "job_id", "tmp")
        return fill(text, {name: str(getattr(self, name)) for name in names} | {"inherited": inherited_value})

    def own_variables(self) -> dict[str, str]:
        spec, before = self.spec, inherited()
        variables = {"TMPDIR": str(self.tmp), "SEATRIAL_STACKS": str(self.stacks)}
        for name, value in spec.variables.items():
            variables[name] = self.fill(value, before.get(name, ""))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HOOK), variables.get("PYTHONPATH")]))
        if spec.kind == "per_gpu":
            # Slurm's own names too, for trainers that read them, so that they also run without Slurm.
            variables |= dict.fromkeys(("RANK", "SLURM_PROCID"), str(self.number))
            variables |= dict.fromkeys(("LOCAL_RANK", "SLURM_LOCALID"), str(self.local_rank))
            variables |= dict.fromkeys(("WORLD_SIZE", "SLURM_NTASKS"), str(spec.tasks))
            variables |= {"MASTER_ADDR": self.master_addr, "MASTER_PORT": self.port}
        return variables

    def environment(self) -> dict[str, str]:
        stale = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
        return {
            name: value for name, value in inherited().items() if name not in stale
        } | self.own_variables()

    def wrapped(self, words: list[str], arguments: list[str] | None = None) -> list[str]:
        """Return the command inside the run's runtime. `arguments` are users' text, and are not filled in."""
        command = [self.fill(word) for word in words] + (arguments or [])
        runtime = runtime_for(self.spec.modules, self.spec.container, self.node)
        return runtime.wrap(command, self.own_variables(), [RANK_WRAPPER.parent, self.tmp])

    def trainer(self, profile: Path) -> list[str]:
        command = self.spec.command
        profiler = [*_NSYS, "--force-overwrite=true", f"--output={profile}"] * (
            self.spec.nsys and self.number == 0
        )
        return self.wrapped(profiler + command.launcher + command.program, command.arguments)
