"""The interface of a runtime: what a trainer's command runs inside."""

from pathlib import Path
from typing import Literal

from seatrial.records import Frozen


class Image(Frozen):
    """A container as an attempt uses it."""

    runtime: Literal["pyxis"] = "pyxis"
    path: Path
    mounts: list[str] = []
    """Each is SOURCE:TARGET, and may have flags after another colon."""
    workdir: Path


class Runtime:
    """The bare runtime, which leaves a command as it is. The others derive from it."""

    def wrap(self, argv: list[str], variables: dict[str, str], mounts: list[Path]) -> list[str]:
        """Return a command that runs `argv` inside, with `variables` set and `mounts` at their own paths.

        The caller starts it with `variables` in its environment too.
        """
        return argv
