"""Running a command in an Enroot container, through Slurm's Pyxis plugin."""

from dataclasses import dataclass
from pathlib import Path

from seatrial.runtimes.base import Image, Runtime, binds, with_variables

# With these, each step would get the same few cores and not all of the job's.
_UNSET = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK")


@dataclass(frozen=True)
class Pyxis(Runtime):
    """The container has a name, so that the image is unpacked once and all ranks share its namespaces."""

    image: Image
    node: str
    name: str
    isolated = detached = True

    def wrap(self, argv: list[str], variables: dict[str, str], mounts: list[Path]) -> list[str]:
        return [
            *("env", *(f"--unset={name}" for name in _UNSET), "srun", "--overlap", "--whole"),
            *("--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={self.node}"),
            *("--cpu-bind=none", "--mpi=none", "--quiet"),
            f"--container-image={self.image.path}",
            f"--container-name={self.name}",
            f"--container-mounts={binds(self.image, mounts)}",
            f"--container-workdir={self.image.workdir}",
            *self.image.options,
            *with_variables(variables, argv),
        ]

    def removal(self) -> list[str]:
        """Where a site scopes containers to jobs, this finds none, and Pyxis removes it with the job."""
        return ["enroot", "remove", "--force", f"pyxis_{self.name}"]
