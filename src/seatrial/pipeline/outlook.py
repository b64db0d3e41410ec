"""What a command would do and why, and what that may cost."""

from dataclasses import dataclass
from functools import cached_property

from seatrial.judge.standing import Standing, retries_left, standings
from seatrial.launch.attempt import Attempt, all_attempts
from seatrial.locks import is_held
from seatrial.pipeline.canary import canary_is_due
from seatrial.plan.matrix import Plan, Run
from seatrial.report.files import current_summary, report_key
from seatrial.staging.inputs import Inputs

IN_USE = ".lock"
"""In the results folder; a Snakemake command holds it for as long as it runs."""


@dataclass(frozen=True)
class Outlook:
    plan: Plan

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.plan)

    @cached_property
    def standings(self) -> list[Standing]:
        return standings(self.inputs)

    @property
    def pending(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.pending]

    @property
    def to_train(self) -> list[Run]:
        return [standing.run for standing in self.standings if standing.action == "train"]

    @cached_property
    def canary_due(self) -> bool:
        return canary_is_due(self.plan, self.standings)

    @cached_property
    def key(self) -> str:
        return report_key(self.inputs, self.standings)

    def summary(self) -> str | None:
        """Of the report on disk, if it is current."""
        return current_summary(self.plan.settings.results_dir, self.key)

    def is_being_run(self) -> bool:
        return is_held(self.plan.settings.results_dir / IN_USE)

    def refreshed(self) -> "Outlook":
        """The same plan a moment later. Inputs that are known already are not read again."""
        later = Outlook(self.plan)
        if self.inputs.digests:
            later.__dict__["inputs"] = self.inputs
        return later

    def left_behind(self) -> list[Attempt]:
        """Submitted attempts of an earlier plan, which this one will not wait for."""
        if self.inputs.digests is None:
            return []
        ours = {attempt for standing in self.standings for attempt in standing.attempts}
        every = all_attempts(self.plan.settings.results_dir)
        return [attempt for attempt in every if attempt not in ours and attempt.record().outcome is None]

    def most_gpu_hours(self) -> float:
        plan = self.plan
        hours = sum(plan.most_gpu_hours(s.run) * (1 + retries_left(plan, s.attempts)) for s in self.pending)
        if plan.settings.canary:
            may_fail = self.pending + [s for s in self.standings if self.canary_due and not s.passed]
            hours += sum(
                plan.most_gpu_hours(run) for run in {s.run.shape.gpus: s.run for s in may_fail}.values()
            )
        return min(hours, plan.settings.max_gpu_hours or hours)

    def describe(self, staging: bool) -> list[str]:
        lacks = self.inputs.lacks if staging else {}
        lines = [f"stage {step}: {problems[0]}" + _more(problems) for step, problems in lacks.items()]
        lines += [f"{s.action} {s.run.name}: {s.reason}" for s in self.standings if s.action != "done"]
        lines += ["train the canary, since a run has failed"] * self.canary_due
        return [*lines, self.cost()]

    def cost(self) -> str:
        if not (self.pending or self.canary_due):
            return "Nothing to train: 0 GPU-hours."
        on_cpu = " (counting each CPU rank as a GPU; no GPU is used)" if self.plan.device == "cpu" else ""
        return (
            f"At most {self.most_gpu_hours():,.1f} GPU-hours, at {self.plan.minutes} minutes a run{on_cpu}."
        )


def _more(problems: list[str]) -> str:
    return f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
