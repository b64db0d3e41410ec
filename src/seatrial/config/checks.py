"""The config's section about the checks that a run must pass beyond its logs."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, model_validator

from seatrial.config.base import Strict

CheckName = Literal["checkpoint", "updates", "replicas", "data", "gradients", "resume", "loss", "memory"]
CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)
"""Of the checks that fail a run, the first gives the cause."""


def _action(value: Any) -> Any:
    """Undo YAML's reading of a bare `off` as false."""
    word = str(value).strip().lower()
    return {"false": "off", "true": None, "on": None, "none": None}.get(word, word)


class CheckSettings(Strict):
    """One check. A bare action will do."""

    action: Annotated[Literal["off", "warn", "fail"] | None, BeforeValidator(_action)] = None
    """By default a finding fails the run. `fail` also denies release grade if the check is not measured."""

    @model_validator(mode="before")
    @classmethod
    def _from_action(cls, data: Any) -> Any:
        return data if isinstance(data, dict | CheckSettings) else {"action": data}


class Checks(Strict):
    """What each check does with a finding, and its tolerances. A bare action sets them all."""

    checkpoint: CheckSettings = Field(default_factory=CheckSettings)
    updates: CheckSettings = Field(default_factory=CheckSettings)
    replicas: CheckSettings = Field(default_factory=CheckSettings)
    data: CheckSettings = Field(default_factory=CheckSettings)
    gradients: CheckSettings = Field(default_factory=CheckSettings)
    resume: CheckSettings = Field(default_factory=CheckSettings)
    loss: CheckSettings = Field(default_factory=CheckSettings)
    memory: CheckSettings = Field(default_factory=CheckSettings)

    @model_validator(mode="before")
    @classmethod
    def _from_action(cls, data: Any) -> Any:
        return dict.fromkeys(CHECK_NAMES, data) if isinstance(data, str | bool) else data

    def action(self, name: CheckName) -> str | None:
        check: CheckSettings = getattr(self, name)
        return check.action
