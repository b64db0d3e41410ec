"""Where each planned run stands, from the results alone: done, in the queue, to be trained, or held back."""

from dataclasses import dataclass, field, replace
from typing import Literal

from seatrial.judge.attempt import judge_attempt, rules_for
from seatrial.judge.verdict import Judgement
from seatrial.launch.attempt import Attempt, RetryRequest, attempts_in, run_folder
from seatrial.plan.identity import Identity, identity_of
from seatrial.plan.matrix import Plan, Run
from seatrial.staging.inputs import Inputs

RETRIED_CAUSES = ("node_failure", "preempted")

Action = Literal["done", "wait", "train", "blocked"]


@dataclass(frozen=True)
class Standing:
    run: Run
    action: Action
    reason: str
    identity: Identity | None = None
    attempts: list[Attempt] = field(default_factory=list)
    """Those of this identity, oldest first."""
    judgement: Judgement | None = None
    """Of the latest attempt, once the run is done."""
    continues: Attempt | None = None
    automatic: bool = False

    @property
    def passed(self) -> bool:
        return self.judgement is not None and self.judgement.verdict == "PASS"

    @property
    def pending(self) -> bool:
        return self.action in ("train", "wait")


def standings(inputs: Inputs, runs: list[Run] | None = None) -> list[Standing]:
    plan, found = inputs.plan, dict[str, Standing]()

    def of(run: Run) -> Standing:
        if run.name not in found:
            own, below = _own_standing(inputs, run), plan.rung_below(run)
            found[run.name] = _on_the_ladder(own, of(below)) if below and own.action == "train" else own
        return found[run.name]

    return [of(run) for run in runs or plan.runs]


def _on_the_ladder(own: Standing, below: Standing) -> Standing:
    name = f"{below.run.experiment} on {below.run.shape.gpus} GPU{'s' * (below.run.shape.gpus > 1)}"
    if below.passed:
        return own
    if below.pending:
        return replace(own, reason=f"{own.reason}; it waits until {name} has passed")
    return replace(own, action="blocked", reason=f"held back by the ladder: {name} failed")


def _own_standing(inputs: Inputs, run: Run) -> Standing:
    every = attempts_in(run_folder(inputs.results, run.name))
    if inputs.digests is None:
        changed = f"unless staging finds the same {', '.join(inputs.unknown)} as before"
        return Standing(run, "train", changed if every else "it has never run")
    identity = identity_of(inputs.plan, run, inputs.digests)
    attempts = [attempt for attempt in every if attempt.spec.identity == identity]
    if not attempts:
        changes = ", ".join(identity.changes_from(every[-1].spec.identity)) if every else ""
        return Standing(run, "train", f"changed: {changes}" if every else "it has never run", identity)
    return _after(inputs.plan, Standing(run, "train", "", identity, attempts))


def _after(plan: Plan, standing: Standing) -> Standing:
    latest = standing.attempts[-1]
    record = latest.record()
    if record.outcome is None:
        return replace(
            standing, action="wait", reason=f"attempt {latest.number} is submitted and not yet collected"
        )
    if record.outcome != "trained":
        continues = latest.chain()[-2] if latest.spec.resume else None
        reason = f"attempt {latest.number} did not train to a verdict: {record.reason}"
        return replace(standing, reason=reason, continues=continues, automatic=latest.spec.automatic)
    if request := RetryRequest.find(latest.retry_file):
        return replace(
            standing, reason="`seatrial retry` asked for it", continues=latest if request.extend else None
        )
    judgement = judge_attempt(latest, rules_for(plan, standing.run))
    if judgement.cause in RETRIED_CAUSES and retries_left(plan, standing.attempts):
        reason = f"attempt {latest.number} ended with {judgement.cause}, and `retries` allows another"
        return replace(standing, reason=reason, continues=latest, automatic=True)
    return replace(standing, action="done", reason=judgement.summary, judgement=judgement)


def retries_left(plan: Plan, attempts: list[Attempt]) -> int:
    """Of the automatic ones, since the last attempt that the user asked for."""
    used = 0
    for attempt in reversed(attempts):
        if not attempt.spec.automatic:
            break
        used += attempt.record().outcome in ("trained", None)
    return max(0, plan.settings.retries - used)
