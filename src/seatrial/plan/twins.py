"""Which twins a run has, and the further starts that they need."""

from dataclasses import dataclass

from seatrial.config.twins import Twin
from seatrial.plan.command import Derived, command_for
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import respelled, values_of
from seatrial.plan.shapes import experiment_context, shape_for
from seatrial.plan.templates import render_words
from seatrial.plan.wanted_start import WantedStart

TWIN_UPDATES = 3

RUN_WITHOUT_DROPOUT = WantedStart(
    name="twins/run.without.dropout",
    title="the repeat of the run's first steps",
    updates=TWIN_UPDATES,
    without_dropout=True,
)


@dataclass(frozen=True)
class PlannedTwin:
    name: str
    overrides: list[str]
    must_differ: bool
    changes_a_setting: bool
    """False if the run is given these very values already. Such a twin is not started."""

    @property
    def start(self) -> WantedStart:
        return WantedStart(
            name=f"twins/{self.name}",
            title=f"the twin `{self.name}`",
            overrides=self.overrides,
            updates=TWIN_UPDATES,
        )

    @property
    def start_without_dropout(self) -> WantedStart:
        """What is compared with `RUN_WITHOUT_DROPOUT`, if other random draws may explain a difference."""
        start = self.start
        changes = {"name": f"{start.name}.without-dropout", "title": f"{start.title} without dropout"}
        return start.model_copy(update=changes | {"without_dropout": True, "if_one_differs": [start.name]})


def twin_starts(plan: Plan, run: Run) -> list[WantedStart]:
    if plan.settings.checks.twins.action == "off":
        return []
    twins = [twin for twin in twins_of(plan, run) if twin.changes_a_setting]
    starts, alike = [twin.start for twin in twins], [twin for twin in twins if not twin.must_differ]
    if alike:
        starts.append(
            RUN_WITHOUT_DROPOUT.model_copy(update={"if_one_differs": [t.start.name for t in alike]})
        )
    return starts + [twin.start_without_dropout for twin in alike]


def named_twins(plan: Plan, experiment: str) -> dict[str, Twin]:
    """Return an experiment's twins. One in the config takes the place of the recipe's of that name."""
    return {
        name: twin
        for name, twin in (plan.recipe.twins | plan.settings.twins).items()
        if twin and (not twin.experiments or experiment.lower() in map(str.lower, twin.experiments))
    }


def twins_of(plan: Plan, run: Run) -> list[PlannedTwin]:
    twins = []
    for name, twin in named_twins(plan, run.experiment).items():
        by_gpus = {gpus: _overrides(plan, run.experiment, gpus, name) for gpus in plan.settings.gpus}
        applying = [gpus for gpus, overrides in by_gpus.items() if overrides]
        if run.shape.gpus in (applying if twin.shapes == "all" else applying[:1]):
            overrides = by_gpus[run.shape.gpus]
            twins.append(
                PlannedTwin(name, overrides, twin.expect == "different", _is_new(plan, run, overrides))
            )
    return twins


def _overrides(plan: Plan, experiment: str, gpus: int, name: str) -> list[str]:
    """Return a twin's overrides at one shape. Those of the config are the user's text, and no templates."""
    recipe, settings = plan.recipe, plan.settings
    overrides = named_twins(plan, experiment)[name].overrides
    if name in settings.twins:
        return overrides
    context = experiment_context(recipe, settings, experiment, shape_for(recipe, settings, experiment, gpus))
    return render_words(overrides, context | {"device": plan.device})


def _is_new(plan: Plan, run: Run, overrides: list[str]) -> bool:
    own = values_of(command_for(plan, run, Derived.for_display(plan, run)).overrides)
    return not values_of(respelled(plan.recipe.launch, overrides)).items() <= own.items()
