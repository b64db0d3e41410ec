"""Running a command in an Apptainer container."""

import os
from dataclasses import dataclass
from pathlib import Path

from seatrial.runtimes.base import Image, Runtime, binds, with_variables


@dataclass(frozen=True)
class Apptainer(Runtime):
    image: Image
    gpus: bool
    isolated = True

    def wrap(self, argv: list[str], variables: dict[str, str], mounts: list[Path]) -> list[str]:
        # Without --no-eval, Apptainer would expand the values of variables as a shell does.
        command = ["apptainer", "--quiet", "exec", "--no-eval"]
        if self.gpus:
            command.append("--nv")
        if os.geteuid() == 0:
            command.append("--no-privs")
        return [
            *command,
            f"--bind={binds(self.image, mounts)}",
            f"--pwd={self.image.workdir}",
            *self.image.options,
            str(self.image.path),
            *with_variables(variables, argv),
        ]
