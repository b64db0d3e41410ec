"""The `resume` check: started again from its checkpoint, the trainer goes on as the unbroken run did."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage, trained_tensors
from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError, RecordedTrial
from seatrial.checks.outcomes import failed, name_tensors, not_measured, noted, passed
from seatrial.checks.precision import overflowed
from seatrial.checks.restored import (
    Differences,
    compare_resharded,
    compare_states,
    lost_statistics,
    restored_state,
    states_after,
    which_save,
)
from seatrial.plan.checks import STEPS_AFTER_RESUME, resumes, why_resume_does_not_apply
from seatrial.probe.schema import Backward, Gradients, Weights
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.probe import Process
from seatrial.runs.trials import Trial
from seatrial.runs.verdict import CheckResult, Judgement
from seatrial.text import counted

LearningRates = list[float | None]
"""The learning rate of each parameter group."""

_CAUSE = "resume_mismatch"
_SAME_VALUE = 1e-4
"""A share of a learning rate or a loss, which allows for a formula evaluated in another way."""
_LIKE_THE_START, _LIKE_THE_SAVE = 0.3, 0.35
"""Shares of the learning rate. A later stop step stretches a schedule, so only its rough place compares."""
_DECAYED = 1e-3
"""A share of the highest learning rate. A schedule that has come down to this is at its end."""
_WEIGHTS_APART = 0.2
"""A share of what the later updates changed. A GPU does not add in the same order twice."""
_SHOWN_GROUPS = 8
_NOT_THE_TRAINERS_FAULT = ("disk_full", "host_oom", "cancelled", "rendezvous")
"""Causes that a second start on the same nodes, with a second copy of the checkpoint, can bring about."""
_IF_IT_RESUMES = "If it can resume, give `launch.resume` in the recipe."
_WORST_FIRST = ("fail", "not_measured", "note", "pass")


class LearningRatePair(NamedTuple):
    update: int
    resumed: LearningRates
    unbroken: LearningRates


@dataclass(frozen=True)
class ResumeTrial:
    """One resume trial, beside the unbroken run from whose checkpoint it started."""

    trial: Trial
    ranks: list[Process]
    unbroken: list[Process]
    first_step_of_run: int | None = None
    run_resumed_from: int | None = None
    """The step from which the run itself was extended, if it was."""
    crash: Judgement | None = None
    """The diagnosis of the trial's logs, if it crashed or hung."""

    @cached_property
    def saved_after(self) -> int:
        """The updates that the unbroken run had made at the save, or 0 if the probe missed that save."""
        if not self.unbroken:
            return 0
        first = next(iter(self.ranks), None)
        return which_save(self.unbroken[0], first, self.trial, self.run_resumed_from or 0) or 0

    @property
    def _finished_loading(self) -> bool:
        """A trainer that died before its first step may not have come to restoring anything."""
        return self.trial.ending == "exited" or any(rank.backwards or rank.updates for rank in self.ranks)

    @cached_property
    def differences(self) -> Differences:
        if not (self.saved_after and self._finished_loading):
            return Differences()
        compare = compare_resharded if self.trial.kind == "resharded" else compare_states
        return compare(self.unbroken, self.ranks, self.saved_after)

    @property
    def loaded_optimizer(self) -> bool:
        return any("loaded" in rank.traits for rank in self.ranks)

    @property
    def counts_afresh(self) -> bool:
        """Tell whether its log begins where the run's did, although the checkpoint is from later."""
        began, logged = self.first_step_of_run, self.trial.first_step
        if began is None or logged is None:
            return False
        return logged <= began < max(self.saved_after, self.trial.step or 0)

    @property
    def ignored_checkpoint(self) -> bool:
        """Tell whether most weights are lost, with no other sign that the checkpoint was read."""
        found = self.differences
        if not found.weights:
            return self.counts_afresh
        kept_most_state = len(found.lost_state) < len(found.state) / 2
        counts_on = self.trial.first_step is not None and not self.counts_afresh and self.saved_after > 1
        if self.loaded_optimizer or kept_most_state or counts_on:
            return False
        return len(found.lost_weights) >= len(found.weights) / 2

    @property
    def reached_training(self) -> bool:
        """Tell whether the trainer came as far as training, with no sign that it ignored the checkpoint."""
        probed = self._finished_loading and any(rank.backwards or rank.all(Weights) for rank in self.ranks)
        return (probed or self.trial.first_step is not None) and not self.ignored_checkpoint

    @property
    def opening(self) -> str:
        """The words with which a message about this trial begins."""
        on = f" on {counted(self.trial.gpus, 'GPU')}" if self.trial.kind == "resharded" else ""
        return f"Resumed from {self.trial.checkpoint}{on}"

    @cached_property
    def next_learning_rates(self) -> list[LearningRatePair]:
        """The learning rates of the updates that both made after the save, under the same schedule."""
        if self.trial.kind != "unchanged" or not (self.saved_after and self.ranks):
            return []
        mine, theirs, at = self.ranks[0].learning_rates, self.unbroken[0].learning_rates, self.saved_after
        both = [later for later in range(STEPS_AFTER_RESUME) if later in mine and at + later in theirs]
        return [LearningRatePair(at + later + 1, mine[later], theirs[at + later]) for later in both]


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
        plain = [each for each in self.trials if each.trial.kind != "resharded"]
        best = [each for each in plain if each.reached_training] or plain
        return best[:1] + [each for each in self.trials if each.trial.kind == "resharded"]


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
        return ResumeFacts(
            trials=[_beside_the_run(evidence, recorded) for recorded in evidence.resume_trials],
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
        worst = min(results, key=lambda result: _WORST_FIRST.index(result.status))
        if worst.status == "fail":
            return worst
        return worst.model_copy(update={"detail": " ".join(result.detail for result in results)})


def seen_to_resume(attempt: Attempt) -> bool:
    """Tell whether a resume trial's state or log shows that the trainer took up its checkpoint."""
    evidence, began = AttemptEvidence(attempt), attempt.record().first_step
    for resumed in (_beside_the_run(evidence, recorded) for recorded in evidence.resume_trials):
        logged = resumed.trial.first_step
        logs_later_steps = began is not None and logged is not None and logged > began
        if resumed.reached_training and (resumed.differences.weights or logs_later_steps):
            return True
    return False


def _beside_the_run(evidence: AttemptEvidence, recorded: RecordedTrial) -> ResumeTrial:
    spec, crash = evidence.attempt.spec, None
    if recorded.trial.ending in ("crashed", "hung"):
        from seatrial.diagnosis.job import judge_chain  # a rerun with nothing to do judges nothing

        logs = Attempt(recorded.folder)
        crash, _ = judge_chain(
            [(logs.out, logs.err, Ending())], format=spec.logs, min_iters=0, waive=spec.waive
        )
    return ResumeTrial(
        recorded.trial,
        recorded.ranks,
        evidence.ranks,
        first_step_of_run=evidence.attempt.record().first_step,
        run_resumed_from=spec.resume.step if spec.resume else None,
        crash=crash,
    )


def _kept_weights(evidence: AttemptEvidence) -> bool:
    """Tell whether an extended attempt began with weights that the attempt before it had saved."""
    earlier = AttemptEvidence(evidence.attempt.chain()[-2]).ranks
    if not (earlier and evidence.ranks):
        return False
    initial = set(evidence.ranks[0].initial_weights.sums) - {None}
    saves = [record for record in earlier[0].all(Weights) if record.when == "save"]
    return bool(initial) and any(initial <= set(save.sums) for save in saves)


def _coverage(resumed: ResumeTrial) -> Coverage:
    """A weight that training left unchanged needs no restoring."""
    moved = {name for rank in resumed.unbroken for name in rank.moved}
    read = {name for rank in resumed.unbroken for name in rank.tensor_info}
    unchanged = read - moved
    sizes = {name: size for name, size in trained_tensors(resumed.unbroken).items() if name not in unchanged}
    if resumed.trial.kind == "resharded":  # only the model's own tensors have the same names at both shapes
        tensors = [
            each for rank in resumed.unbroken for each in rank.tensor_info.values() if each.root is not None
        ]
        sizes = {tensor.name: tensor.size for tensor in tensors if tensor.name in moved}
    return Coverage.of_tensors(resumed.differences.seen, sizes)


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
        hint = "Are buffers saved and loaded too, or only parameters?"
        return failed(_CAUSE, f"{resumed.opening}, the batch norms' running statistics begin afresh. {hint}")
    if wrong := _wrong_learning_rate(resumed) or _schedule_restarts(resumed):
        return failed(_CAUSE, f"{resumed.opening}, {wrong}. Is the scheduler, or the step count, restored?")
    return _judge_restored(resumed, facts.should_be_exact)


def _lost_tensors(resumed: ResumeTrial) -> CheckResult | None:
    found = resumed.differences
    # A schedule-free optimizer saves other weights than it trains on.
    if found.lost_weights and not any("swaps_weights" in rank.traits for rank in resumed.unbroken):
        lost, what = found.lost_weights, "the weights are not those that were saved"
        hint = "Are they loaded under another prefix, with strict=False, or on one rank only?"
    elif found.lost_state:
        lost, what = found.lost_state, "the optimizer's state is not the one that was saved"
        hint = "Is it saved, and loaded on every rank?"
    else:
        return None
    rank = next(iter(lost.values()))
    if rank.rank == 0:
        return failed(_CAUSE, f"{resumed.opening}, {what}: {name_tensors(lost)}. {hint}")
    return failed(
        _CAUSE, f"{resumed.opening}, {what} on rank {rank.rank}: {name_tensors(lost)}. {hint}", rank
    )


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
    if resumed.differences.weights and _ran_past_its_schedule(resumed):
        return None
    return failed(_CAUSE, detail)


def _ran_past_its_schedule(resumed: ResumeTrial) -> bool:
    """Tell whether we asked for steps beyond the end of a schedule of fixed length, such as OneCycleLR."""
    restored = restored_state(resumed.ranks[0])
    if resumed.trial.kind == "unchanged" or restored is None or not restored.schedulers:
        return False
    if restored.schedule_ended is not None:
        return restored.schedule_ended
    rates = [max(filter(None, groups), default=0) for groups in resumed.unbroken[0].learning_rates.values()]
    return bool(rates) and rates[-1] < _DECAYED * max(rates)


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
    remarks = []
    if resumed.next_learning_rates:
        detail += ", and the next learning rates agree."
        if inexact := _why_next_loss_differs(resumed) or _why_later_weights_differ(resumed):
            if should_be_exact:
                return failed(_CAUSE, f"{detail} But the recipe claims an exact resume, and {inexact}.")
            remarks.append(f"Not an exact resume: {inexact}.")
    else:
        detail += ". The unbroken run had no later learning rates to compare."
    if resumed.counts_afresh:
        remarks.append("Its step counter starts again.")
    if found.rounded:
        remarks.append(f"{name_tensors(sorted(found.rounded))} came back in lower precision.")
    if doubtful := found.doubtful | found.lost_weights.keys():
        remarks.append(f"{name_tensors(sorted(doubtful))} came back with other values.")
    return noted(" ".join([detail, *remarks])) if remarks else passed(detail)


def _are_close(one: LearningRates, other: LearningRates, share: float) -> bool:
    known = [(a, b) for a, b in zip(one, other, strict=False) if a is not None and b is not None]
    return all(math.isclose(a, b, rel_tol=share, abs_tol=1e-15) for a, b in known)


def _shown(rates: LearningRates) -> str:
    return ", ".join(dict.fromkeys(f"{rate:.4g}" for rate in rates[:_SHOWN_GROUPS] if rate is not None))


def _wrong_learning_rate(resumed: ResumeTrial) -> str | None:
    # A loss scale that starts again skips other steps than the unbroken run did.
    if any(map(overflowed, resumed.ranks[0].all(Gradients))):
        return None
    for update, mine, theirs in resumed.next_learning_rates:
        if not _are_close(mine, theirs, _SAME_VALUE):
            found = f"the learning rate of update {update} is {_shown(mine)}"
            return f"{found}, where the unbroken run had {_shown(theirs)}"
    return None


def _schedule_restarts(resumed: ResumeTrial) -> str | None:
    """With a later stop step the schedule is another one, but it must not begin again."""
    if resumed.next_learning_rates or resumed.run_resumed_from is not None:
        return None
    at, restored = resumed.saved_after, restored_state(resumed.ranks[0])
    mine, theirs = resumed.ranks[0].learning_rates, resumed.unbroken[0].learning_rates
    saves = states_after(resumed.unbroken[0], at)
    scheduler_steps = saves[-1].schedulers if saves else []
    at_save = theirs.get(at - 1)
    if not at_save or (scheduler_steps and restored and scheduler_steps == restored.schedulers):
        return None
    # The run's last two updates before the save are too near it to stand for its start.
    early = [
        (mine[n], theirs[n]) for n in range(min(STEPS_AFTER_RESUME, at - 2)) if n in mine and n in theirs
    ]
    as_at_start = [new for new, old in early if _are_close(new, old, _LIKE_THE_START)]
    went_back = [rates for rates in as_at_start if not _are_close(rates, at_save, _LIKE_THE_SAVE)]
    # A scheduler that has lost its step count is proof. Without a scheduler, the learning rate must also
    # rise or fall as it did at the run's start.
    repeats_the_start = len(as_at_start) == len(early) and _move_alike(early)
    if went_back and (scheduler_steps or repeats_the_start):
        found = f"the learning rate is {_shown(went_back[0])}, as at the run's start"
        return f"{found}, although it had come to {_shown(at_save)}"
    return None


def _move_alike(pairs: list[tuple[LearningRates, LearningRates]]) -> bool:
    """Tell whether both first groups' learning rates rise from one update to the next, or both fall."""
    if len(pairs) < 2:
        return False
    (resumed_first, unbroken_first), (resumed_second, unbroken_second) = pairs[:2]
    resumed_change = (resumed_second[0] or 0) - (resumed_first[0] or 0)
    unbroken_change = (unbroken_second[0] or 0) - (unbroken_first[0] or 0)
    return resumed_change * unbroken_change > 0


def _passes(rank: Process, *updates: int) -> list[Backward]:
    return [record for record in rank.all(Backward) if record.updates in updates]


def _why_next_loss_differs(resumed: ResumeTrial) -> str | None:
    """Say why the first loss after the resume is not the unbroken run's, if it is not."""
    first, unbroken, at = resumed.ranks[0], resumed.unbroken[0], resumed.saved_after
    pairs = [(a.loss, b.loss) for a, b in zip(_passes(first, 0), _passes(unbroken, at), strict=False)]
    unlike = [
        (a, b)
        for a, b in pairs
        if a is not None and b is not None and not math.isclose(a, b, rel_tol=_SAME_VALUE)
    ]
    if not unlike:
        return None
    # A trainer may fetch its batch a step early or late.
    mine = {digest for record in _passes(first, 0, 1) for digest in record.batches}
    theirs = {digest for record in _passes(unbroken, at - 1, at, at + 1) for digest in record.batches}
    if mine and theirs and mine.isdisjoint(theirs):
        return "it reads other batches next"
    restored, saves = restored_state(first), states_after(unbroken, at)
    if restored and saves and saves[-1].random != restored.random:
        return "its random state differs"
    return f"its next loss is {unlike[0][0]:.5g}, not {unlike[0][1]:.5g}"


def _why_later_weights_differ(resumed: ResumeTrial) -> str | None:
    def sampled(rank: Process, updates: int) -> dict[str, list[float]]:
        records = [each for each in rank.all(Weights) if each.updates == updates and each.samples is not None]
        return rank.by_name(records[0].samples) if records else {}

    later, unbroken, at = STEPS_AFTER_RESUME - 1, resumed.unbroken[0], resumed.saved_after
    states = sampled(resumed.ranks[0], later), sampled(unbroken, at + later), sampled(unbroken, at)
    names = [name for name in states[0] if all(name in state for state in states)]
    now, expected, saved = ([value for name in names for value in state[name]] for state in states)
    if math.dist(now, expected) > _WEIGHTS_APART * math.dist(expected, saved):
        return f"its weights differ after {counted(later, 'more update')}"
    return None
