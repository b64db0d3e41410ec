"""The config's section about the checks that a run must pass beyond its logs."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from seatrial.config.base import AnyCase, Strict


def _action(value: Any) -> Any:
    """Undo YAML's reading of a bare `off` as false."""
    word = str(value).strip().lower()
    return {"false": "off", "true": None, "on": None, "none": None}.get(word, word)


class CheckSettings(Strict):
    """One check. A bare action will do."""

    action: Annotated[Literal["off", "warn", "fail"] | None, BeforeValidator(_action)] = None
    """By default a finding fails the run; with `warn` it is a note. `off` denies release grade."""

    @model_validator(mode="before")
    @classmethod
    def _from_action(cls, data: Any) -> Any:
        return data if isinstance(data, dict | CheckSettings) else {"action": data}


class GradientSettings(CheckSettings):
    tolerance: PositiveFloat | None = None
    """How far a tensor's gradient may differ between shapes, as a share. By default it follows the noise."""
    same_batch: bool = False
    """Make the same-batch step at every shape, not only at the two smallest where the batch grows."""


class ResumeSettings(CheckSettings):
    shapes: Annotated[Literal["smallest", "all"], AnyCase] = "smallest"
    reshard: PositiveInt | None = None
    """Also resume each larger run on this many of its GPUs."""


class LossSettings(CheckSettings):
    rise: Annotated[float, Field(gt=1)] = 3
    """A steady rise to this many times the first loss is divergence."""


class MemorySettings(CheckSettings):
    mb_per_step: PositiveFloat = 9
    """Steady growth by more than this is a leak."""


class Checks(Strict):
    """What each check does with a finding, and its tolerances. A bare action sets them all."""

    checkpoint: CheckSettings = Field(default_factory=CheckSettings)
    updates: CheckSettings = Field(default_factory=CheckSettings)
    replicas: CheckSettings = Field(default_factory=CheckSettings)
    data: CheckSettings = Field(default_factory=CheckSettings)
    settings: CheckSettings = Field(default_factory=CheckSettings)
    objective: CheckSettings = Field(default_factory=CheckSettings)
    gradients: GradientSettings = Field(default_factory=GradientSettings)
    twins: CheckSettings = Field(default_factory=CheckSettings)
    resume: ResumeSettings = Field(default_factory=ResumeSettings)
    start: CheckSettings = Field(default_factory=CheckSettings)
    loss: LossSettings = Field(default_factory=LossSettings)
    memory: MemorySettings = Field(default_factory=MemorySettings)
    metrics: CheckSettings = Field(default_factory=CheckSettings)

    @model_validator(mode="before")
    @classmethod
    def _from_action(cls, data: Any) -> Any:
        return dict.fromkeys(CHECK_NAMES, data) if isinstance(data, str | bool) else data

    def action(self, name: str) -> str | None:
        check: CheckSettings = getattr(self, name)
        return check.action

    @property
    def need_the_probe(self) -> bool:
        without_it = ("checkpoint", "loss", "metrics")
        return any(self.action(name) != "off" for name in CHECK_NAMES if name not in without_it)


CHECK_NAMES = tuple(Checks.model_fields)
UNMEASURED = ("unmeasured", *(f"unmeasured:{name}" for name in (*CHECK_NAMES, "baseline")))
"""The values of `accept` that let any unmeasured check through the gate, or one."""


class Training(Strict):
    """What a recipe says of its trainer, for the checks. None of it is part of a run's identity."""

    resumes: bool | None = None
    """Whether it goes on from a checkpoint. By default true with `launch.resume`, and otherwise found out."""
    exact_resume: bool = False
    """Whether a resumed run also has the same data order and random state, and so the same later weights."""
    shared_batches: bool = False
    """Whether data-parallel ranks read the same batches on purpose, as some that sample from prompts do."""
    same_batch: list[str] = []
    """For a fixed global batch whose samples depend on the shape: templates of overrides that give a rank's
    batch the same size at every shape. The same-batch step is then made with them."""
    dtypes: dict[Literal["weights", "compute", "reduction", "export"], str] = {}
    """Templates of the dtypes that the trainer is asked for, such as bfloat16. A result may be empty."""
    tied: list[Annotated[list[str], Field(min_length=1)]] = []
    """Lists of parameters' names that are one tensor, of which several pipeline stages keep a copy."""
