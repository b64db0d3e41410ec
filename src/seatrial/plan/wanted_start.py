"""What a check asks for when it wants something started in a run's job, after the training."""

from seatrial.records import Frozen


class WantedStart(Frozen):
    """None of this is part of the run's identity. A stored start counts while `is_like` holds."""

    name: str
    """Its folder in the attempt's, as CHECK/NAME: twins/seed."""
    title: str
    """For people, as in "the twin `seed`"."""
    overrides: list[str] = []
    """Given to the trainer after the user's own."""
    command: list[str] = []
    """Templates of a command that runs in place of the trainer, once, on the first node, without the probe.

    It has the run's environment and GPUs, and `{{ checkpoint }}` is the path of the newest checkpoint. What
    it reads is not held against the run.
    """
    files: dict[str, str] = {}
    """The texts of files for the command, by name. They are written to its `files_dir`."""
    from_checkpoint: bool = False
    """Whether the output folder holds a copy of the newest checkpoint. Otherwise it is empty."""
    updates: int | None = None
    """It is stopped once every rank has made so many. With None it runs until it exits."""
    seconds: float | None = None
    """For one that runs until it exits: it counts as hung after so long."""
    keep: list[str] = []
    """Globs in its output folder. The files that it wrote there are kept under `output/` in its own."""
    key: str = ""
    """Whatever else a stored start must have been made with."""
    same_batch: bool = False
    """Whether every rank, at every shape, gets one batch and one random state."""
    without_dropout: bool = False
    if_one_differs: list[str] = []
    """If any are named, it is made only to examine how one of these twins differs from the run."""

    def is_like(self, other: "WantedStart") -> bool:
        decisive = {"name", "overrides", "command", "key"}
        return self.model_dump(include=decisive) == other.model_dump(include=decisive)
