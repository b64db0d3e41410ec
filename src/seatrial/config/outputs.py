"""The config's sections about what results are compared with, and where they are sent."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, StringConstraints, model_validator

from seatrial.config.base import Strict, UserPath, Words


def _spelled_out(data: Any, key: str) -> Any:
    return {key: data} if isinstance(data, str | Path) else data


class Tolerances(Strict):
    """How far a run may be from the one that it is compared with."""

    loss_tolerance: NonNegativeFloat | None = None
    """How far the loss at a step may differ, as a share. By default it follows the trainer's own noise."""
    time_tolerance: NonNegativeFloat = 0.10
    """How much slower the median steady step may be."""
    gate: bool = False
    """Whether going beyond a tolerance fails the run, or only warns."""
    gate_traces: bool = True
    """With `gate`, whether a divergence of the traces fails the run too. False is for an intended change."""


class Baseline(Tolerances):
    """What to compare with: a golden file or an earlier report.json, or a ref. A bare path will do."""

    path: UserPath | None = None
    in_release: Path | None = None
    """Like `path`, but from the top of the release, so that each commit brings its own golden file."""
    ref: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    """A commit, tag or branch of the release's repository. Its runs are trained once, if they are missing."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return _spelled_out(data, "path")

    @model_validator(mode="after")
    def _name_one_source(self) -> Self:
        if [self.path, self.in_release, self.ref].count(None) != 2:
            raise ValueError(
                "give either `path`, for a report.json or a golden file, or `ref`, or `in_release`"
            )
        return self


class Publish(Strict):
    """Where the `publish` target uploads. A bare repo id will do."""

    repo: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]
    private: bool = True
    checkpoints: Annotated[list[str], Words] = []
    """The experiments (E1) or runs (E1-8gpu) whose newest checkpoint goes too, or `all`."""

    @model_validator(mode="before")
    @classmethod
    def _from_repo(cls, data: Any) -> Any:
        return _spelled_out(data, "repo")


class Wandb(Strict):
    """Turns Weights & Biases on. A bare project name will do."""

    project: str
    entity: str | None = None
    offline: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_project(cls, data: Any) -> Any:
        return _spelled_out(data, "project")
