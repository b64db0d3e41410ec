"""The config's sections about what results are compared with, and where they are sent."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, model_validator

from seatrial.config.base import Strict, UserPath, Words


def _spelled_out(data: Any, key: str) -> Any:
    return {key: data} if isinstance(data, str | Path) else data


class Baseline(Strict):
    """An earlier report.json to compare with. A bare path will do."""

    path: UserPath
    loss_tolerance: NonNegativeFloat = 0.05
    """How far the loss at the same step may differ, as a share of the baseline's."""
    time_tolerance: NonNegativeFloat = 0.10
    """How much slower the median steady step may be."""
    gate: bool = False
    """Whether going beyond a tolerance fails the run, or only warns."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return _spelled_out(data, "path")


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
