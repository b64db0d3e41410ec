"""The canary: the reference trainer at each shape where the release has failed."""

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.outcomes import not_measured, noted
from seatrial.config.dataset import DatasetSettings, GeneratorSettings
from seatrial.config.load import resolve
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import BACKEND_KEYS, Settings
from seatrial.plan.matrix import Plan, make_plan
from seatrial.plan.variations import CANARY, only
from seatrial.runs.attempt import all_attempts
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult

_SHARED_SETTINGS = (
    "gpus_per_node",
    "gpu_model",
    "share_gpu",
    "cache_dir",
    "checkpoint_dir",
    "time",
    "supervisor",
    *BACKEND_KEYS,
)
_FEWEST_CLIPS = 16
_NOTES = {
    "PASS": "Canary: the reference trainer passed at this shape, so the cluster itself looks healthy.",
    "FAIL": "Canary: the reference trainer failed at this shape too, so suspect the cluster.",
    "NOT_RUN": "Canary: the reference trainer did not run at this shape, so the cluster's health is unknown.",
}


class CanaryCheck(Check[RunState]):
    name = "canary"
    needs_passing_logs = False
    cached = False

    @property
    def action(self) -> None:
        return None

    def is_listed(self, state: RunState) -> bool:
        return self.plan.settings.canary and _logs_failed(state)

    def gather(self, run: FinishedRun) -> RunState:
        return run.further[0]

    def decide(self, facts: RunState) -> CheckResult:
        verdict = facts.judgement.verdict if facts.judgement else "NOT_RUN"
        detail = _NOTES[verdict] if facts.passed else f"{_NOTES[verdict]} {facts.reason}"
        result = noted(detail) if facts.judgement else not_measured(detail)
        return result.model_copy(update={"notes": [detail], "report_fields": {"canary": verdict}})

    def further_runs(self, state: RunState) -> Plan:
        given, gpus = self.plan.settings, state.run.shape.gpus
        at_this_shape = [each for each in self.planned.values() if each.run.shape.gpus == gpus]
        failures = [each.attempts[-1].spec for each in at_this_shape if _logs_failed(each)]
        # A canary from before a failure says nothing about the cluster at the time, so each has a folder.
        latest = max(failures, key=lambda spec: spec.created_at)
        recipe = load_recipe("reference")
        settings = Settings(
            gpus=[gpus],
            device=self.plan.device,
            experiments=[next(iter(recipe.experiments))],
            results_dir=given.results_dir / "canary" / f"{gpus}gpu-{latest.token}",
            dataset=DatasetSettings(generate=GeneratorSettings(clips=max(_FEWEST_CLIPS, gpus)), audit=False),
            keep_checkpoints=0,
            site=given.site.model_copy(
                update={"environment": None, "container": None, "driver": self.plan.driver}
            ),
            **{key: getattr(given, key) for key in _SHARED_SETTINGS},
        )
        plan = make_plan(resolve(settings, recipe), recipe, profile=self.plan.backend)
        # The folder holds one run, which keeps the name under which it was submitted.
        submitted = (attempt.spec.run.variant for attempt in all_attempts(settings.results_dir))
        return only(plan, *plan.runs, variant=next(submitted, CANARY))

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        may_fail = {state.run.shape.gpus: state.run for state in planned if state.pending}
        return sum(map(self.plan.most_gpu_hours, may_fail.values())) if self.plan.settings.canary else 0


def _logs_failed(state: RunState) -> bool:
    return state.from_logs is not None and state.from_logs.verdict == "FAIL"
