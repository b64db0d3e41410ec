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
        return [
            # Without --no-eval, Apptainer would expand the values of variables as a shell does.
            *("apptainer", "--quiet", "exec", "--no-eval"),
            *["--nv"] * self.gpus,
            *["--no-privs"] * (os.geteuid() == 0),
            f"--bind={binds(self.image, mounts)}",
            f"--pwd={self.image.workdir}",
            *self.image.options,
            str(self.image.path),
            *with_variables(variables, argv),
        ]
