"""Running a command in an Enroot container, through Slurm's Pyxis plugin."""

from dataclasses import dataclass
from pathlib import Path

from seatrial.runtimes.base import Image, Runtime


@dataclass(frozen=True)
class Pyxis(Runtime):
    image: Image
    node: str

    def wrap(self, argv: list[str], variables: dict[str, str], mounts: list[Path]) -> list[str]:
        bound = [f"{folder}:{folder}" for folder in mounts] + self.image.mounts
        return [
            *(
                "srun",
                "--overlap",
                "--nodes=1",
                "--ntasks=1",
                "--ntasks-per-node=1",
                f"--nodelist={self.node}",
            ),
            f"--container-image={self.image.path}",
            f"--container-mounts={','.join(bound)}",
            f"--container-workdir={self.image.workdir}",
            # The image's own PATH must survive, and this srun numbers its one task 0.
            *("env", *(f"{name}={value}" for name, value in variables.items() if name != "PATH")),
            *argv,
        ]
