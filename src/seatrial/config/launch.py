"""A recipe's sections about starting the trainer and recognising its checkpoints."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from seatrial.config.base import AnyCase, Strict

Style = Literal["hydra", "pairs", "flags", "joined_flags", "file"]


class Services(Strict):
    """Commands that stay up beside a driver, as a Ray cluster does. They end when the driver ends."""

    head: list[str] = []
    """On the first node."""
    worker: list[str] = []
    """On each other node."""
    ready: list[str] = []
    """Repeated on the first node until it succeeds; the driver starts after it."""
    home: dict[str, str] = {}
    """Files, by name, that the services find in their HOME beside the user's own."""


class Launch(Strict):
    """Every word is a template; one that comes out empty is left out."""

    kind: Annotated[Literal["per_node", "per_gpu", "driver"], AnyCase] = "per_node"
    """Where `command` runs: on each node (torchrun), once for each GPU (srun), or on the first node (Ray)."""
    launcher: list[str] = []
    """Goes before `command`, and may use `<node_rank>`, `<master_addr>` and `<port>`."""
    command: Annotated[list[str], Field(min_length=1)]
    services: Services = Field(default_factory=Services)
    style: Annotated[Style, AnyCase] = "hydra"
    """How overrides reach the trainer.

    `hydra` and `pairs` are `key=value`, with and without Hydra's grammar. `flags` is `--key value`, and
    `joined_flags` is `--key=value`. `file` writes them into a copy of `base_config`.
    """
    base_config: str | None = None
    overrides: list[str] = []
    resume: list[str] = []
    """Added when an attempt continues from `resume_path`."""
    shape_keys: dict[Literal["fsdp", "cp", "tp", "pp", "ep"], str] = {}
    """The override keys that hold the shape, so that a user's override of one changes the plan too."""
    reserved: list[str] = []
    """Override keys that users may not set, since the verdict relies on them."""
    compose: list[str] = []
    """Checks the trainer's config without training. The overrides follow it. Exit 77 is only a warning."""
    files: dict[str, str] = {}
    """Templates written to `files_dir`, by name."""
    silent_steps: NonNegativeInt = 20
    """The most steps that may pass between two step lines."""


class PrepareOnce(Strict):
    """A step before all shapes of an experiment. What it writes to `output_dir` is at `prepared` for them.

    Every word is a template, and an experiment for which all come out empty has no such step.
    """

    overrides: list[str] = []
    """The trainer is started on one GPU, with these after the user's own."""
    command: list[str] = []
    """Or this runs in its place, as one process."""

    @model_validator(mode="after")
    def _name_one_way(self) -> Self:
        if bool(self.overrides) == bool(self.command):
            raise ValueError("give either `overrides`, for the trainer itself, or another `command`")
        return self


class Checkpoints(Strict):
    """Where checkpoints appear under `output_dir`, and when one is complete."""

    glob: str
    """Matches each checkpoint, a file or a folder. Its name gives its step and its order."""
    require: list[str] = []
    """Templates of globs inside the folder that must each match. An empty result is left out."""
    pointer: str | None = None
    """A file beside the checkpoints in which the trainer names the newest complete one."""
