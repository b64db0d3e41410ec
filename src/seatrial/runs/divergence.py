"""Where two trainings part, as report.json gives it. Add fields, and never change one."""

from typing import Literal, get_args

from seatrial.records import Frozen

Stage = Literal["weights", "data", "forward", "loss", "gradients", "update"]
STAGES: tuple[Stage, ...] = get_args(Stage)
"""In the order of execution."""


class Divergence(Frozen):
    """The first place at which a training differs from another by more than their noise."""

    against: str
    """The other training."""
    step: int
    """The optimizer update, counted from 1."""
    stage: Stage
    where: str | None
    """The module, tensor or batch field."""
    detail: str
    """One sentence, which names the step, the stage and the place."""

    @property
    def moment(self) -> tuple[int, int]:
        return self.step, STAGES.index(self.stage)

    @property
    def sentence(self) -> str:
        return f"It parts from {self.against} at {self.detail}"


class DepthProfile(Frozen):
    """How far two trainings differ along the model at one step. Each value is a share of the norm."""

    step: int
    outputs: dict[str, float] = {}
    """By module, in the order of execution."""
    gradients: dict[str, float] = {}
    """By tensor, in the same order."""
    updates: dict[str, float] = {}
