"""The canary: the reference trainer at each shape where the release has failed."""

from seatrial.checks.base import Check
from seatrial.config.dataset import DatasetSettings, GeneratorSettings
from seatrial.config.load import resolve
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import BACKEND_KEYS, Settings
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.plan.matrix import Plan, make_plan
from seatrial.runs.attempt import run_folder
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult

_SHARED = (
    "gpus_per_node",
    "gpu_model",
    "share_gpu",
    "cache_dir",
    "checkpoint_dir",
    "time",
    "supervisor",
    *BACKEND_KEYS,
)
_NOTES = {
    "PASS": "Canary: the reference trainer passed at this shape, so the cluster itself looks healthy.",
    "FAIL": "Canary: the reference trainer failed at this shape too, so suspect the cluster.",
    "NOT_RUN": "Canary: the reference trainer did not run at this shape, so the cluster's health is unknown.",
}


class Canary(Check):
    def runs(self, state: RunState, peers: list[RunState]) -> Plan | None:
        given, gpus = self.plan.settings, state.run.shape.gpus
        if not (given.canary and _failed(state)):
            return None
        # A canary from before a failure says nothing about the cluster at the time, so each has a folder.
        last = max((peer.attempts[-1].spec for peer in peers if _failed(peer)), key=lambda s: s.created_at)
        recipe = load_recipe("reference")
        settings = Settings(
            gpus=[gpus],
            device=self.plan.device,
            experiments=[next(iter(recipe.experiments))],
            results_dir=given.results_dir / "canary" / f"{gpus}gpu-{last.token}",
            dataset=DatasetSettings(generate=GeneratorSettings(clips=max(16, gpus)), audit=False),
            keep_checkpoints=0,
            site=given.site.model_copy(
                update={"environment": None, "container": None, "driver": self.plan.driver}
            ),
            **{key: getattr(given, key) for key in _SHARED},
        )
        plan = make_plan(resolve(settings, recipe), recipe, profile=self.plan.backend)
        # A canary that format 1 stored has no variant in its name.
        if run_folder(settings.results_dir, plan.runs[0].name).exists():
            return plan
        return plan.model_copy(update={"runs": [plan.runs[0].model_copy(update={"variant": "canary"})]})

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        may_fail = {state.run.shape.gpus: state.run for state in planned if state.pending}
        return sum(map(self.plan.most_gpu_hours, may_fail.values())) if self.plan.settings.canary else 0

    def judge(self, state: RunState, judged: JudgedAttempt, further: list[RunState]) -> CheckResult | None:
        if not further:
            return None
        (canary,) = further
        verdict = canary.judgement.verdict if canary.judgement else "NOT_RUN"
        note = _NOTES[verdict] + ("" if canary.passed else f" {canary.reason}")
        return CheckResult(
            name="canary",
            status="note" if canary.judgement else "not_measured",
            detail=note,
            notes=[note],
            report_fields={"canary": verdict},
        )


def _failed(state: RunState) -> bool:
    return state.from_logs is not None and state.from_logs.verdict == "FAIL"
