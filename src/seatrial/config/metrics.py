"""A recipe's metrics and its evaluation, and the bounds that runs must meet. No run's identity has them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, StringConstraints, model_validator
from pydantic.json_schema import SkipJsonSchema

from seatrial.config.base import AnyCase, Strict, Words, nearest
from seatrial.config.logs import OneOrMore, with_groups

FIGURES = ("step_seconds", "mfu", "peak_gpu_gb")
"""What Seatrial measures by itself, and `expect` can bound like a metric."""

Direction = Literal["higher", "lower"]
Tag = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _not_a_figure(name: str) -> str:
    if name.lower() in FIGURES:
        raise ValueError(f"Seatrial measures {name!r} itself. Give the metric another name")
    return name


MetricName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w./@-]{0,59}$"), AfterValidator(_not_a_figure)]


class ForExperiments(Strict):
    experiments: Annotated[list[str], Words] = []
    """Those that have it; none means all."""

    def is_for(self, experiment: str) -> bool:
        return not self.experiments or experiment.lower() in map(str.lower, self.experiments)


class Metric(ForExperiments):
    """A number that the trainer or its evaluation reports. A run is judged by its last value."""

    pattern: Annotated[str, with_groups("value", "step")] | None = None
    """Searched for in each line of both logs. Groups: `value` and, optionally, `step`."""
    tensorboard: Tag | None = None
    """The tag of a scalar in the event files under `output_dir`."""
    better: Annotated[Direction | None, AnyCase] = None
    """Without it, a change in either direction counts against the baseline."""
    tolerance: Annotated[FiniteFloat, Field(ge=0)] | None = None
    """How much worse than the baseline's it may be, as a share. By default it follows the noise, or is 5%."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.pattern is None) == (self.tensorboard is None):
            raise ValueError("give either `pattern`, for the logs, or `tensorboard`, with a scalar's tag")
        return self


class Evaluation(ForExperiments):
    """One process that is run on a copy of a run's newest checkpoint. What it reports feeds `metrics`."""

    command: Annotated[list[str], Field(min_length=1)]
    """Templates, which also have `checkpoint`, its path, and `arguments`, the trainer's own as a list."""
    files: Annotated[list[str], OneOrMore] = []
    """Text files, from the recipe's folder, that are copied to `files_dir`, such as a script."""
    texts: SkipJsonSchema[dict[str, str]] = {}
    """What they hold, by name, once the recipe is loaded."""
    shapes: Annotated[Literal["smallest", "all"], AnyCase] = "smallest"


class Bounds(Strict):
    """The least and the most that a value may be."""

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @model_validator(mode="after")
    def _can_be_met_and_missed(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"`min` ({self.min:g}) is above `max` ({self.max:g}). Swap them")
        return self


def with_known_names(expect: dict[str, Bounds], metrics: list[str]) -> dict[str, Bounds]:
    """Return bounds under the names as they are declared. Raises ValueError for an unknown one."""
    known = {name.lower(): name for name in (*metrics, *FIGURES)}
    for name in expect:
        if name.lower() not in known:
            raise ValueError(
                f"the recipe's `metrics` have no {name!r} to bound. {nearest(name, list(known.values()))}"
            )
    return {known[name.lower()]: bounds for name, bounds in expect.items()}
