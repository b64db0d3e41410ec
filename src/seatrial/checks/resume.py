"""The `resume` check: started again from its checkpoint, the trainer goes on as the unbroken run did."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed, some
from seatrial.checks.restored import (
    Differences,
    compare_resharded,
    compare_states,
    lost_statistics,
    restored_state,
    saved_states,
    values_in,
    which_save,
)
from seatrial.config.checks import Training
from seatrial.diagnosis.job import judge_chain
from seatrial.plan.checks import STEPS_AFTER_RESUME
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.probe import Event, Process, read_ranks
from seatrial.runs.trials import Trial, trials_in
from seatrial.runs.verdict import CheckResult

CAUSE = "resume_mismatch"


@dataclass
class Resumed:
    """One trial, beside the run from whose checkpoint it started."""

    attempt: Attempt
    unbroken: list[Process]
    trial: Trial
    folder: Path

    @cached_property
    def ranks(self) -> list[Process]:
        return read_ranks(self.folder / "probe")

    @cached_property
    def updates(self) -> int | None:
        first = next(iter(self.ranks), None)
        return (
            which_save(self.unbroken[0], first, self.trial, self.attempt.spec.resumed_from)
            if self.unbroken
            else None
        )

    @property
    def _finished_loading(self) -> bool:
        """A trainer that died before its first step may not have come to restoring anything."""
        return self.trial.ending == "exited" or any(rank.backwards or rank.updates for rank in self.ranks)

    @cached_property
    def differences(self) -> Differences:
        if not (self.updates and self._finished_loading):
            return Differences()
        compare = compare_resharded if self.trial.kind == "resharded" else compare_states
        return compare(self.unbroken, self.ranks, self.updates)

    @property
    def counts_afresh(self) -> bool:
        """Tell whether its log begins where the run's did, although the checkpoint is from later."""
        began = self.attempt.record().first_step
        logged = self.trial.first_step
        return (
            logged is not None
            and began is not None
            and logged <= began < max(self.updates or 0, self.trial.step or 0)
        )

    @property
    def ignored_checkpoint(self) -> bool:
        found = self.differences
        if not found.compared:
            return self.counts_afresh
        loaded = any("loaded" in rank.traits for rank in self.ranks)
        some_state = len(found.state_lost) < len(found.state_compared) / 2
        went_on = self.trial.first_step is not None and not self.counts_afresh and (self.updates or 0) > 1
        return len(found.lost) >= len(found.compared) / 2 and not (loaded or some_state or went_on)

    @property
    def got_going(self) -> bool:
        """Tell whether the trainer came as far as training, with no sign that it ignored the checkpoint."""
        seen = self._finished_loading and any(rank.backwards or rank.events["weights"] for rank in self.ranks)
        return (seen or self.trial.first_step is not None) and not self.ignored_checkpoint

    @property
    def seen_to_resume(self) -> bool:
        """Tell whether its state or its log shows that the trainer took up the checkpoint."""
        began, logged = self.attempt.record().first_step, self.trial.first_step
        logs_later = began is not None and logged is not None and logged > began
        return self.got_going and (bool(self.differences.compared) or logs_later)

    @property
    def start(self) -> str:
        on = f" on {count(self.trial.gpus, 'GPU')}" if self.trial.kind == "resharded" else ""
        return f"Resumed from {self.trial.checkpoint}{on}"


def check_resume(attempt: Attempt, unbroken: list[Process], training: Training) -> CheckResult:
    trials = [Resumed(attempt, unbroken, *each) for each in trials_in(attempt.folder)]
    if not trials:
        return not_measured(
            attempt.record().no_trial or "The job ended before the trainer could be started again."
        )
    plain = [each for each in trials if each.trial.kind != "resharded"]
    chosen = [next((each for each in plain if each.got_going), plain[0]), *trials[len(plain) :]]
    results = [_judge(each, training) for each in chosen]
    worst = min(results, key=lambda result: ("fail", "not_measured", "note", "pass").index(result.status))
    return (
        worst
        if worst.status == "fail"
        else worst.model_copy(update={"detail": " ".join(each.detail for each in results)})
    )


def _judge(resumed: Resumed, training: Training) -> CheckResult:
    trial, found, start = resumed.trial, resumed.differences, resumed.start
    if resumed.ignored_checkpoint:
        if not training.resumes:
            return not_measured(
                "Started again in its output folder, the trainer began afresh. If it can resume, "
                "give `launch.resume` in the recipe."
            )
        return failed(
            CAUSE, f"Told to resume from {trial.checkpoint}, the trainer started again from step 0."
        )
    if found.lost and not any("swaps_weights" in rank.traits for rank in resumed.unbroken):
        hint = "Are they loaded under another prefix, with strict=False, or on one rank only?"
        return _lost(resumed, found.lost, f"{start}, the weights are not those that were saved", hint)
    if found.state_lost:
        return _lost(
            resumed,
            found.state_lost,
            f"{start}, the optimizer's state is not the one that was saved",
            "Is it saved, and loaded on every rank?",
        )
    if stopped := _stopped_early(resumed, training):
        return stopped
    if not found.compared:
        why = "the probe did not see that save" if resumed.ranks else "the probe saw no training with torch"
        went = f" and first logged step {trial.first_step}" if trial.first_step else ""
        return not_measured(
            f"The trainer was started from {trial.checkpoint}{went}, but its state was not compared: {why}."
        )
    if lost_statistics(resumed.unbroken[0], resumed.ranks[0], resumed.updates or 0):
        hint = "Are buffers saved and loaded too, or only parameters?"
        return failed(CAUSE, f"{start}, the batch norms' running statistics begin afresh. {hint}")
    if wrong := _rates(resumed):
        return wrong
    detail = (
        f"{start}: {count(len(found.compared), 'weight')} and {count(len(found.state_compared), 'tensor')} "
        "of optimizer state are as saved"
    )
    detail += (
        ", and the next learning rates agree."
        if _next_rates(resumed)
        else ". The unbroken run had no later rates to compare."
    )
    later = _later(resumed)
    if later and training.exact_resume:
        return failed(CAUSE, f"{detail} But the recipe claims an exact resume, and {later}.")
    remarks = [f"Not an exact resume: {later}."] if later else []
    remarks += ["Its step counter starts again."] * resumed.counts_afresh
    remarks += [f"{some(sorted(found.rounded))} came back in lower precision."] if found.rounded else []
    remarks += (
        [f"{some(sorted(doubtful))} came back with other values."]
        if (doubtful := found.doubtful | set(found.lost))
        else []
    )
    return noted(" ".join([detail, *remarks])) if remarks else passed(detail)


def _lost(resumed: Resumed, lost: dict[str, Process], what: str, hint: str) -> CheckResult:
    rank = next(iter(lost.values()))
    where = f" on rank {rank.rank}" if rank.rank else ""
    return failed(CAUSE, f"{what}{where}: {some(lost)}. {hint}", rank if rank.rank else None)


def _stopped_early(resumed: Resumed, training: Training) -> CheckResult | None:
    trial, spec = resumed.trial, resumed.attempt.spec
    if trial.ending == "cut_short" and not resumed.differences.compared:
        return not_measured(f"The trial was cut short: {trial.detail}.")
    if trial.ending not in ("crashed", "hung"):
        return None
    logs = Attempt(resumed.folder)
    judgement, _ = judge_chain(
        [(logs.out, logs.err, Ending())], format=spec.logs, min_iters=0, waive=spec.waive
    )
    summary = judgement.summary if judgement.cause not in (None, "no_evidence") else trial.detail
    detail = (
        f"Started from {trial.checkpoint}, the trainer {trial.ending}: {summary.rstrip('.')}. "
        f"See resume/{resumed.folder.name}/job.err."
    )
    if judgement.blame == "cluster" or judgement.cause in (
        "disk_full",
        "host_oom",
        "cancelled",
        "rendezvous",
    ):
        return not_measured(detail)
    # Some trainers refuse a folder that is not empty, and some schedules end at the first stop step.
    if (
        not training.resumes
        and not resumed.differences.compared
        and not any("loaded" in rank.traits for rank in resumed.ranks)
        and "load" not in " ".join(judgement.err_tail)
    ):
        return not_measured(f"{detail} If it can resume, give `launch.resume` in the recipe.")
    if trial.kind != "unchanged" and resumed.differences.compared and "total steps" in summary:
        return None
    return failed(CAUSE, detail)


def _next_rates(resumed: Resumed) -> list[tuple[int, list[float | None], list[float | None]]]:
    """Return the rates of the updates that both made under one schedule, as (update, resumed, unbroken)."""
    if resumed.trial.kind != "unchanged" or resumed.updates is None:
        return []
    mine, theirs, at = resumed.ranks[0].rates, resumed.unbroken[0].rates, resumed.updates
    return [
        (at + n + 1, mine[n], theirs[at + n])
        for n in range(STEPS_AFTER_RESUME)
        if n in mine and at + n in theirs
    ]


def _close(mine: list[float | None], theirs: list[float | None], tolerance: float) -> bool:
    pairs = zip(mine, theirs, strict=False)
    return all(
        a is None or b is None or math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-15) for a, b in pairs
    )


def _shown(rates: list[float | None]) -> str:
    return ", ".join(dict.fromkeys(f"{rate:.4g}" for rate in rates[:8] if rate is not None))


def _rates(resumed: Resumed) -> CheckResult | None:
    first, hint = resumed.ranks[0], "Is the scheduler, or the step count, restored?"
    # A loss scale that starts again skips other steps.
    overflowed = any(
        not math.isfinite(norm or 0) for each in first.events["gradients"] for norm in each["norms"]
    )
    for update, mine, theirs in [] if overflowed else _next_rates(resumed):
        if not _close(mine, theirs, 1e-4):
            detail = (
                f"the learning rate of update {update} is {_shown(mine)}, "
                f"where the unbroken run had {_shown(theirs)}"
            )
            return failed(CAUSE, f"{resumed.start}, {detail}. {hint}")
    again = None if _next_rates(resumed) or resumed.attempt.spec.resume else _schedule_restarts(resumed)
    return failed(CAUSE, f"{resumed.start}, {again}. {hint}") if again else None


def _schedule_restarts(resumed: Resumed) -> str | None:
    """With a later stop step the schedule is another one, but it must not begin again."""
    first, unbroken, at = resumed.ranks[0], resumed.unbroken[0], resumed.updates or 0
    saved, restored = saved_states(unbroken, at), restored_state(first) or {}
    counts = saved[-1]["schedulers"] if saved else []
    if (counts and counts == restored.get("schedulers")) or not (last := unbroken.rates.get(at - 1)):
        return None
    steps = range(min(STEPS_AFTER_RESUME, at - 2))
    pairs = [(first.rates[n], unbroken.rates[n]) for n in steps if n in first.rates and n in unbroken.rates]
    alike = [mine for mine, theirs in pairs if _close(mine, theirs, 0.3)]
    rises = [(pairs[1][side][0] or 0) - (pairs[0][side][0] or 0) for side in (0, 1) if len(pairs) > 1]
    changing = bool(rises) and rises[0] * rises[1] > 0
    # A scheduler that has lost its count is evidence too. Without one, the rates must move as they did.
    back = [mine for mine in alike if not _close(mine, last, 0.35)]
    if back and (counts or (changing and len(alike) == len(pairs))):
        return (
            f"the learning rate is {_shown(back[0])}, as at the run's start, "
            f"although it had come to {_shown(last)}"
        )
    return None


def _passes(rank: Process, updates: int) -> list[Event]:
    return [each for each in rank.events["backward"] if each["updates"] == updates]


def _later(resumed: Resumed) -> str | None:
    """Say how the steps after the resume differ from the unbroken run's, if they do."""
    if not _next_rates(resumed) or resumed.updates is None:
        return None
    first, unbroken, at = resumed.ranks[0], resumed.unbroken[0], resumed.updates
    losses = [(a["loss"], b["loss"]) for a, b in zip(_passes(first, 0), _passes(unbroken, at), strict=False)]
    if any(a is not None and b is not None and not math.isclose(a, b, rel_tol=1e-4) for a, b in losses):
        mine, theirs = (
            {
                digest
                for n in range(start - 1, start + 2)
                for each in _passes(rank, n)
                for digest in each["batches"]
            }
            for rank, start in ((first, 0), (unbroken, at))
        )
        ours, saved = restored_state(first) or {}, saved_states(unbroken, at)
        if mine and theirs and not mine & theirs:
            return "it reads other batches next"
        drawn = saved and saved[-1].get("random") != ours.get("random")
        return (
            "its random state differs"
            if drawn
            else f"its next loss is {losses[0][0]:.5g}, not {losses[0][1]:.5g}"
        )
    after = STEPS_AFTER_RESUME - 1
    states = [
        next((each for each in rank.events["weights"] if each["updates"] == n and "samples" in each), None)
        for rank, n in ((first, after), (unbroken, at + after), (unbroken, at))
    ]
    if not all(states):
        return None
    now, wanted, before = (
        values_in(rank, state or {}) for rank, state in zip((first, unbroken, unbroken), states, strict=True)
    )
    names = [name for name in now if name in wanted and name in before]
    points = [[sample for name in names for sample in each[name].samples] for each in (now, wanted, before)]
    # A GPU does not add in the same order twice.
    if math.dist(points[0], points[1]) > 0.2 * math.dist(points[1], points[2]):
        return f"its weights differ after {count(after, 'more update')}"
    return None
