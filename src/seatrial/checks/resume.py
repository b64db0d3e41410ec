"""The `resume` check: started again from its checkpoint, the trainer goes on as the unbroken run did."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage, trained_tensors
from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError, ProbeFailedError, RecordedTrial
from seatrial.checks.outcomes import failed, name_tensors, not_measured, noted, passed
from seatrial.checks.restored import lost_statistics
from seatrial.checks.resume_exactness import why_inexact
from seatrial.checks.resume_schedule import ran_past_its_schedule, schedule_restarts, wrong_learning_rate
from seatrial.checks.resume_trial import UNBROKEN, ResumeTrial
from seatrial.checks.traces.comparison import Rules, compare_traces
from seatrial.checks.traces.finding import Finding, differs_by
from seatrial.checks.traces.reading import read_trace
from seatrial.plan.checks import resumes, why_resume_does_not_apply
from seatrial.probe.schema import ListenerFailed, Save, TrainerState, Weights, master_name
from seatrial.runs.attempt import Attempt
from seatrial.runs.divergence import Divergence, Stage
from seatrial.runs.ending import Ending
from seatrial.runs.probe import Process
from seatrial.runs.spec import Spec
from seatrial.runs.verdict import CheckResult, Judgement
from seatrial.text import counted

_CAUSE = "resume_mismatch"
_NOT_THE_TRAINERS_FAULT = ("disk_full", "host_oom", "cancelled", "rendezvous")
"""Causes that a second start on the same nodes, with a second copy of the checkpoint, can bring about."""
_IF_IT_RESUMES = "If it can resume, give `launch.resume` in the recipe."
_WORST_FIRST = ("fail", "not_measured", "note", "pass")


@dataclass(frozen=True)
class ResumeFacts:
    trials: list[ResumeTrial] = field(default_factory=list)
    should_resume: bool = False
    """Whether the recipe says that the trainer resumes."""
    should_be_exact: bool = False
    ignored_when_extended: str | None = None
    """The checkpoint from which the run itself was to go on, if it started afresh instead."""

    @cached_property
    def judged(self) -> list[ResumeTrial]:
        """The first trial at the run's own shape that reached training, and the resharded one."""
        plain = [each for each in self.trials if each.trial.kind in ("unchanged", "extended")]
        best = [each for each in plain if each.reached_training] or plain
        return best[:1] + [each for each in self.trials if each.trial.kind == "resharded"]

    @property
    def second(self) -> ResumeTrial | None:
        """The trial from a checkpoint that the first trial saved."""
        return next((each for each in self.trials if each.trial.kind == "again"), None)


class ResumeCheck(Check[ResumeFacts]):
    name = "resume"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        return why_resume_does_not_apply(self.plan, run.state.run)

    def gather(self, run: FinishedRun) -> ResumeFacts:
        evidence, attempt = run.evidence, run.judged.attempt
        if run.judged.judgement.restarted and attempt.spec.resume and not _kept_weights(evidence):
            return ResumeFacts(ignored_when_extended=attempt.spec.resume.path.name)
        if not attempt.spec.trials:
            raise NoEvidenceError(f"The run was trained without a resume trial. {evidence.how_to_measure}")
        if not evidence.resume_trials:
            reason = attempt.record().no_trial
            raise NoEvidenceError(reason or "The job ended before the trainer could be started again.")
        _require_states(evidence, self.plan.recipe.training.exact_resume)
        return ResumeFacts(
            trials=[_with_traces(each, evidence) for each in _beside_the_run(evidence)],
            should_resume=bool(resumes(self.plan)),
            should_be_exact=self.plan.recipe.training.exact_resume,
        )

    def coverage(self, facts: ResumeFacts) -> Coverage:
        return min(map(_coverage, facts.judged), key=lambda coverage: coverage.share)

    def decide(self, facts: ResumeFacts) -> CheckResult:
        if checkpoint := facts.ignored_when_extended:
            return failed(
                _CAUSE, f"{_started_afresh(checkpoint)} Does the recipe's `launch.resume` reach it?"
            )
        results = [_judge(resumed, facts) for resumed in facts.judged]
        if facts.second and results[0].status in ("pass", "note"):
            results += _judge_second(facts.second, facts)
        worst = min(results, key=lambda result: _WORST_FIRST.index(result.status))
        if worst.status == "fail":
            return worst
        return worst.model_copy(update={"detail": " ".join(result.detail for result in results)})


def resume_trials(attempt: Attempt) -> list[ResumeTrial]:
    return _beside_the_run(AttemptEvidence(attempt))


def _require_states(evidence: AttemptEvidence, should_be_exact: bool) -> None:
    """Raise NoEvidenceError where the records cannot show all that is to be compared."""
    ranks = [*evidence.ranks, *(rank for each in evidence.resume_trials for rank in each.ranks)]
    for failure in (each for rank in ranks for each in rank.all(ListenerFailed) if each.name == "saves"):
        raise ProbeFailedError(f"The probe could not record the trainer's state: {failure.message}.")
    # Earlier runs were judged at another shape, and on later weights, by values that are no longer compared.
    earlier = evidence.findings.measurements.get("resume")
    has_failed = earlier is not None and earlier.result.status == "fail"
    was_resharded = any(each.trial.kind == "resharded" for each in evidence.resume_trials)
    is_old = evidence.ranks and not evidence.ranks[0].all(TrainerState)
    if is_old and ((was_resharded and earlier) or (should_be_exact and has_failed)):
        raise NoEvidenceError(f"The run's state has no fingerprints. {evidence.how_to_measure}")


def _first_trial(evidence: AttemptEvidence) -> RecordedTrial:
    return next(each for each in evidence.resume_trials if each.trial.kind == "unchanged")


def _beside_the_run(evidence: AttemptEvidence) -> list[ResumeTrial]:
    spec, found = evidence.attempt.spec, []
    for recorded in evidence.resume_trials:
        unbroken, began = evidence.ranks, evidence.attempt.record().first_step
        resumed_from = spec.resume.step if spec.resume else None
        if recorded.trial.kind == "again":
            first = _first_trial(evidence)
            unbroken, began, resumed_from = first.ranks, first.trial.first_step, first.trial.step or 0
        crash = _diagnose(recorded, spec) if recorded.trial.ending in ("crashed", "hung") else None
        found.append(ResumeTrial(recorded.trial, recorded.ranks, unbroken, began, resumed_from, crash))
    return found


def _diagnose(recorded: RecordedTrial, spec: Spec) -> Judgement:
    from seatrial.diagnosis.job import judge_chain  # a rerun with nothing to do judges nothing

    logs = Attempt(recorded.folder)
    return judge_chain([(logs.out, logs.err, Ending())], format=spec.logs, min_iters=0, waive=spec.waive)[0]


def _with_traces(resumed: ResumeTrial, evidence: AttemptEvidence) -> ResumeTrial:
    if not resumed.next_learning_rates:
        return resumed
    own = next(each.folder for each in evidence.resume_trials if each.trial == resumed.trial)
    other = _first_trial(evidence).folder if resumed.trial.kind == "again" else evidence.attempt.folder
    new, old = read_trace(own / "probe"), read_trace(other / "probe", after=resumed.saved_after)
    if not (new and old):
        return resumed
    # The unbroken run did not save there, and a trainer may validate or draw random numbers when it saves.
    own_saves = [save.updates for save in resumed.ranks[0].all(Save) if save.updates]
    rules = Rules(steps=min([*own_saves, Rules().steps]))
    return replace(resumed, comparison=compare_traces(new, old, UNBROKEN, rules))


def _kept_weights(evidence: AttemptEvidence) -> bool:
    """Tell whether an extended attempt began with weights that the attempt before it had saved."""
    earlier = AttemptEvidence(evidence.attempt.chain()[-2]).ranks
    if not (earlier and evidence.ranks):
        return False
    initial = set(evidence.ranks[0].initial_weights.sums) - {None}
    saves = [record for record in earlier[0].all(Weights) if record.when == "save"]
    return bool(initial) and any(initial <= set(save.sums) for save in saves)


def _coverage(resumed: ResumeTrial) -> Coverage:
    sizes = trained_tensors(resumed.unbroken)
    if resumed.trial.kind == "resharded":  # only the model's own tensors have the same names at both shapes
        tensors = [each for rank in resumed.unbroken for each in rank.tensor_info.values()]
        sizes = {each.name: each.whole_size or each.size for each in tensors if each.root is not None}
    # A weight that training left unchanged needs no restoring.
    moved = {name for rank in resumed.unbroken for name in rank.moved}
    read = {name for rank in resumed.unbroken for name in rank.tensor_info}
    changed = {name: size for name, size in sizes.items() if name in moved or name not in read}
    return Coverage.of_tensors(resumed.differences.seen, changed)


def _failed(resumed: ResumeTrial, detail: str, finding: Finding, at: Process | None = None) -> CheckResult:
    return _with_divergence(failed(_CAUSE, detail, at), finding.at(resumed.saved_after + 1, UNBROKEN))


def _with_divergence(result: CheckResult, divergence: Divergence) -> CheckResult:
    return result.model_copy(update={"report_fields": {"divergence": divergence.model_dump()}})


def _started_afresh(checkpoint: str) -> str:
    return f"Told to resume from {checkpoint}, the trainer started again from step 0."


def _judge(resumed: ResumeTrial, facts: ResumeFacts) -> CheckResult:
    trial = resumed.trial
    if resumed.ignored_checkpoint:
        if facts.should_resume:
            return failed(_CAUSE, _started_afresh(trial.checkpoint))
        return not_measured(f"Started again in its output folder, the trainer began afresh. {_IF_IT_RESUMES}")
    if finding := _lost_tensors(resumed) or _crashed(resumed, facts.should_resume):
        return finding
    if not resumed.differences.weights:
        return _not_compared(resumed)
    if lost_statistics(resumed.unbroken[0], resumed.ranks[0], resumed.saved_after):
        what, hint = "the batch norms' running statistics begin afresh", "Are buffers saved and loaded too?"
        return _failed(resumed, f"{resumed.opening}, {what}. {hint}", Finding("weights", None, what))
    if wrong := wrong_learning_rate(resumed) or schedule_restarts(resumed):
        detail = f"{resumed.opening}, {wrong}. Is the scheduler, or the step count, restored?"
        return _failed(resumed, detail, Finding("update", None, wrong))
    return _judge_restored(resumed, facts.should_be_exact)


def _judge_second(second: ResumeTrial, facts: ResumeFacts) -> list[CheckResult]:
    """It adds to the first trial, so it is left out if it could not be measured."""
    result = _judge(second, facts)
    if result.status == "not_measured":
        return []
    inexact = why_inexact(second)
    if result.status == "fail":
        return [result]
    if inexact and not why_inexact(facts.judged[0]):
        detail = f"{second.opening}, which the first trial saved, it is not exact: {inexact.reason}."
        return [_with_divergence(noted(detail), inexact.divergence)]
    return [passed("A second resume, from the first one's save, restores as much.")]


def _lost_tensors(resumed: ResumeTrial) -> CheckResult | None:
    found = resumed.differences
    stage: Stage
    # A schedule-free optimizer saves other weights than it trains on.
    if found.lost_weights and not any("swaps_weights" in rank.traits for rank in resumed.unbroken):
        lost, stage, what = found.lost_weights, "weights", "the weights are not those that were saved"
        hint = "Are they loaded under another prefix, with strict=False, or on one rank only?"
    elif found.lost_state:
        lost, stage, what = found.lost_state, "update", "the optimizer's state is not the one that was saved"
        hint = "Is it saved, and loaded on every rank?"
    else:
        return None
    label, first = next(iter(lost.items()))
    if any(each.is_misplaced for each in lost.values()):
        hint = "Saved values have come back in other places. Are their offsets and their order right?"
    where = label if stage == "weights" else label.partition(" of ")[2]
    how = "is missing" if first.distance is None else f"{differs_by(first.distance)} from the saved one"
    on = f" on rank {first.rank.rank}" if first.rank.rank else ""
    detail = f"{resumed.opening}, {what}{on}: {name_tensors(lost)}. {hint}"
    finding = Finding(stage, where.removeprefix(master_name("")), f"{label} {how}")
    return _failed(resumed, detail, finding, first.rank if on else None)


def _crashed(resumed: ResumeTrial, should_resume: bool) -> CheckResult | None:
    trial, crash = resumed.trial, resumed.crash
    if crash is None:
        return None
    summary = trial.detail if crash.cause in (None, "no_evidence") else crash.summary
    detail = (
        f"Started from {trial.checkpoint}, the trainer {trial.ending}: {summary.rstrip('.')}. "
        f"See resume/{trial.kind}/job.err."
    )
    if crash.blame in ("cluster", "seatrial") or crash.cause in _NOT_THE_TRAINERS_FAULT:
        return not_measured(detail)
    # A trainer that was not seen to take up the checkpoint may just have refused a folder that is not empty.
    if not (should_resume or resumed.differences.weights or resumed.loaded_optimizer):
        return not_measured(f"{detail} {_IF_IT_RESUMES}")
    if resumed.differences.weights and ran_past_its_schedule(resumed):
        return None
    return failed(_CAUSE, detail)


def _not_compared(resumed: ResumeTrial) -> CheckResult:
    trial = resumed.trial
    if trial.ending == "cut_short":
        return not_measured(f"The trial was cut short: {trial.detail}.")
    why = "the probe did not see that save" if resumed.ranks else "the probe saw no training with torch"
    went_on = f" and first logged step {trial.first_step}" if trial.first_step else ""
    return not_measured(
        f"The trainer was started from {trial.checkpoint}{went_on}, but its state was not compared: {why}."
    )


def _judge_restored(resumed: ResumeTrial, should_be_exact: bool) -> CheckResult:
    found = resumed.differences
    detail = (
        f"{resumed.opening}: {counted(len(found.weights), 'weight')} and "
        f"{counted(len(found.state), 'tensor')} of optimizer state are as saved"
    )
    remarks, inexact = [], None
    if resumed.next_learning_rates:
        detail += ", and the next learning rates agree."
        if (inexact := why_inexact(resumed)) and should_be_exact:
            detail += f" But the recipe claims an exact resume, and {inexact.reason}."
            return _with_divergence(failed(_CAUSE, detail), inexact.divergence)
        if inexact:
            remarks.append(f"Not an exact resume: {inexact.reason}.")
    else:
        detail += ". The unbroken run had no later learning rates to compare."
    if resumed.counts_afresh:
        remarks.append("Its step counter starts again.")
    if found.rounded:
        remarks.append(f"{name_tensors(sorted(found.rounded))} came back in lower precision.")
    if doubtful := found.doubtful | found.lost_weights.keys():
        remarks.append(f"{name_tensors(sorted(doubtful))} came back with other values.")
    result = noted(" ".join([detail, *remarks])) if remarks else passed(detail)
    return _with_divergence(result, inexact.divergence) if inexact else result
