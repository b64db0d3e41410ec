"""One task's place in the run, and the commands and variables that follow from it."""

import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from seatrial.launch.node.scratch import PREFIX
from seatrial.launch.node.stacks import HOOK
from seatrial.launch.spec import Spec
from seatrial.staging.caches import inherited
from seatrial.staging.modules import with_modules

_PLACEHOLDER = re.compile(r"<(node_rank|node|master_addr|port|job_id|tmp|inherited)>")
_NSYS = ["nsys", "profile", "--trace=cuda,nvtx,osrt", "--sample=none", "--cuda-memory-usage=true"]


def scratch_name(token: str, task: int) -> str:
    return f"{PREFIX}{token}-{task}"


def fill(text: str, values: dict[str, str]) -> str:
    """Put in what is known only on the node."""
    filled = _PLACEHOLDER.sub(lambda match: values.get(match[1], "0"), text)
    # An empty entry in a search path would mean the current folder.
    return filled.strip(os.pathsep) if "<inherited>" in text else filled


@dataclass(frozen=True)
class Task:
    spec: Spec
    number: int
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
    def node(self) -> str:
        return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]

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
        """Inside the site's modules or container. `arguments` are users' text, and are not filled in."""
        command = [self.fill(word) for word in words] + (arguments or [])
        if self.spec.container:
            # The image's own PATH must survive, and the inner srun numbers its one task 0.
            ours = [f"{name}={value}" for name, value in self.own_variables().items() if name != "PATH"]
            step = [
                "srun",
                "--overlap",
                "--nodes=1",
                "--ntasks=1",
                "--ntasks-per-node=1",
                f"--nodelist={self.node}",
            ]
            command = [*step, *map(self.fill, self.spec.container), "env", *ours, *command]
        return with_modules(self.spec.modules, command)

    def trainer(self, profile: Path) -> list[str]:
        command = self.spec.command
        profiler = [*_NSYS, "--force-overwrite=true", f"--output={profile}"] * (
            self.spec.nsys and self.number == 0
        )
        return self.wrapped(profiler + command.launcher + command.program, command.arguments)
