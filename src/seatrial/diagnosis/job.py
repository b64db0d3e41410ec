"""The verdict on a job, or on a chain of jobs that each resumed from the one before."""

from collections.abc import Collection, Sequence
from pathlib import Path

from seatrial.config.log_formats import BARE_BAR
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.reading import read_job, recognise_format
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.root_cause import last_error, reason_for
from seatrial.diagnosis.rule import why_it_failed
from seatrial.diagnosis.series import Series
from seatrial.diagnosis.table import check_waivers, has_trait, is_waived
from seatrial.diagnosis.wording import shown, summarise
from seatrial.logs.numbers import resolution_of
from seatrial.logs.steps import candidate_formats
from seatrial.runs.ending import Ending
from seatrial.runs.verdict import Judgement

DEFAULT_FLOOR = 10
_GIVE_LOSS_PATTERN = "Have the trainer print its loss, or give a pattern for it in the recipe's `logs.steps`."


def judge_chain(
    jobs: Sequence[tuple[Path, Path, Ending]],
    *,
    format: LogFormat,
    min_iters: int | None,
    waive: Sequence[str] = (),
    foreign: bool = False,
    cut_logs: Collection[Path] = (),
) -> tuple[Judgement, Series]:
    """Judge jobs that are each given as (out, err, ending), earliest first.

    A `foreign` job is one that Seatrial did not run, so its job.err has no markers and may be empty.
    `cut_logs` are known to have lost lines.
    """
    check_waivers(waive, format)
    chain = [_read(out, err, ending, format, foreign, cut_logs) for out, err, ending in jobs]
    last, series = chain[-1], Series()
    for found in chain:
        series.extend(found.progress.series)
    if min_iters is None:
        min_iters = last.start.floor if last.start else DEFAULT_FLOOR
    passed = _as_if_passed(chain, series, min_iters, waive)

    failed, reason, notes = _first_fatal_failure(chain, waive)
    if reason is None and not (last.start and last.start.measuring):
        reason = _shortfall(chain, passed)
    no_step_lines = not series.steps or (last.progress.reader.name == BARE_BAR and passed.first_loss is None)
    if reason and no_step_lines and reason.cause in ("too_few_iterations", "hang"):
        reason = _with_no_step_found(reason, last, jobs[-1][:2])
    judgement = passed.model_copy(update={"notes": [*notes, *_notes(chain, passed, reason)]})
    return (_as_failed(judgement, reason.completed(), failed) if reason else judgement), series


def _read(
    out: Path, err: Path, ending: Ending, format: LogFormat, foreign: bool, cut_logs: Collection[Path]
) -> Evidence:
    found = read_job(out, err, ending, format)
    for log in (out, err):
        if log in cut_logs and log.exists():
            found.gaps.append(f"{log.name} is shorter than it was when the job was first judged")
            found.log_lost = True
    if found.err_is_empty and not foreign and not found.gaps:
        found.gaps.append("job.err is empty")
    return found


def _first_fatal_failure(
    chain: Sequence[Evidence], waive: Sequence[str]
) -> tuple[Evidence, Reason | None, list[str]]:
    """Return the first job whose failure fails the chain, that failure, and notes on those that do not."""
    fatal, notes = [], []
    for number, found in enumerate(chain[:-1], 1):
        reason = why_it_failed(found, waive)
        if reason and _is_cured_by_resuming(reason):
            notes.append(f"Job {number} of the chain ended with {reason.cause}.")
            reason = Reason("no_evidence", "; ".join(found.gaps)) if found.log_lost else None
        if reason:
            fatal.append((found, reason._replace(detail=f"in job {number} of the chain, {reason.detail}")))
    if fatal:
        return *fatal[0], notes
    return chain[-1], why_it_failed(chain[-1], waive), notes


def _is_cured_by_resuming(reason: Reason) -> bool:
    return not reason.waiver and reason.completed().blame in ("cluster", "setup", "seatrial")


def _as_if_passed(chain: Sequence[Evidence], series: Series, floor: int, waive: Sequence[str]) -> Judgement:
    """Return the figures of a chain, as the judgement that it gets if nothing is wrong."""
    last, progress = chain[-1], chain[-1].progress
    losses = series.losses()
    loss_min, loss_max = series.loss_range() or (None, None)
    seen = [failure.signature for found in chain for failure in found.failures]
    return Judgement(
        verdict="PASS",
        summary=f"{_how_it_ended(last)}.",
        iters=progress.reader.iters,
        new_iters=_new_iters(chain),
        min_iters=floor,
        loss_min=loss_min,
        loss_max=loss_max,
        first_loss=losses[0] if losses else None,
        waived=sorted({signature.id for signature in seen if signature.id and is_waived(signature, waive)}),
        sacct=last.row,
        ranks_seen=len(progress.ranks) if progress.format.rank else None,
        step_seconds=series.step_seconds(),
        samples_per_step=progress.throughput.get("samples"),
        flops_per_step=progress.throughput.get("flops"),
        loss_resolution=resolution_of(losses[-1], progress.steps.tail) if losses else None,
        restarted=_restarted(chain),
        stop_reason=last.stop.reason if last.stop else None,
    )


def _notes(chain: Sequence[Evidence], figures: Judgement, reason: Reason | None) -> list[str]:
    notes = [f"The harmless failure {name} was found and waived." for name in figures.waived]
    progress, new_iters = chain[-1].progress, figures.new_iters
    if 0 < new_iters < figures.iters:
        notes.append(f"Resumed from iteration {figures.iters - new_iters}; {new_iters} iterations are new.")
    if progress.reader.best.guessed and any(found.progress.series.steps for found in chain):
        notes.append(f"The log was read in the known format `{progress.reader.name}`.")
    if progress.reader.rounding_note:
        notes.append(progress.reader.rounding_note)
    if not (reason and reason.cause == "nonfinite_loss"):
        notes += filter(None, (found.progress.steps.divergence.note() for found in chain))
    return notes


def _new_iters(chain: Sequence[Evidence]) -> int:
    reader, steps = chain[-1].progress.reader, chain[-1].progress.series.steps
    if reader.resumed_from or len(chain) == 1 or not steps:
        return reader.new_iters
    return max(reader.iters - min(steps[0] - 1, chain[-2].progress.reader.iters), 0)


def _restarted(chain: Sequence[Evidence]) -> bool:
    """Tell whether the last job began at the step where the first did, though that had saved and gone on."""
    first, last = chain[0].progress.series.steps, chain[-1].progress.series.steps
    saved = any(found.checkpoint for found in chain[:-1])
    return saved and len(first) > 1 and bool(last) and last[0] <= first[0]


def _how_it_ended(found: Evidence) -> str:
    if found.stop and found.stop.reason == "evidence":
        how = "Stopped with the evidence complete"
    elif found.stop and found.stop.reason == "wall_clock":
        how = "Stopped by the wall clock"
    else:
        how = f"{found.row.state} {found.row.exit_code}" if found.row else "Ended"
    return f"{how} at iter {found.progress.reader.iters}"


def _shortfall(chain: Sequence[Evidence], figures: Judgement) -> Reason | None:
    """Return what a chain lacks although nothing in it failed: iterations, a loss or a checkpoint."""
    last = chain[-1]
    ended, latest = _how_it_ended(last), last.progress.last_step_line
    if last.progress.reader.iters_at_most < figures.min_iters:
        return _too_short(f"{ended}, and the floor is {figures.min_iters}", last)
    if not figures.new_iters:
        return _too_short(f"{ended}, with no new iteration", last)
    if figures.first_loss is None:
        return Reason("no_evidence", "no loss was logged", latest, remedy=_GIVE_LOSS_PATTERN)
    if any(found.checkpoint if found.start else found.progress.save_logged for found in chain):
        return None
    where = "no complete checkpoint on disk" if last.start else "no save in the log"
    unsaved = Reason("no_checkpoint", f"{ended}, with {where}", latest)
    for error in [*last.hints, *last.overcome]:
        if has_trait(error.signature.cause, "prevents_save"):
            return _with_line(reason_for(error, last), unsaved.detail)
    return unsaved


def _too_short(detail: str, found: Evidence) -> Reason:
    """Name the error that a trainer logged before it gave up, if there is one."""
    error = last_error(found, unexplained=not found.stopped_healthy)
    if error is None or (found.stopped_healthy and error.is_symptom):
        return Reason("too_few_iterations", detail, found.progress.last_step_line)
    return _with_line(reason_for(error, found), detail)


def _with_line(reason: Reason, line: str) -> Reason:
    return reason._replace(evidence=[*reason.evidence, line])


def _with_no_step_found(reason: Reason, found: Evidence, logs: Sequence[Path]) -> Reason:
    """Say that no step line was found, since that may be a fault of the format and not of the run."""
    all_were_tried = len(candidate_formats(found.progress.format)) > 1
    fitting = None if all_were_tried else recognise_format(logs)
    if tag := found.progress.format.tensorboard:
        detail = f"no event file in the output folder has the tag {tag!r}"
        remedy = "Have the trainer write its event files there. The attempt's scalars.json has their tags."
    elif fitting:
        detail = "the recipe's log format fits no line"
        remedy = (
            f"The log is in the known format `{fitting}`. Write `logs: {{format: {fitting}}}` in the recipe."
        )
    else:
        detail = "no log format fits, or no step was logged"
        remedy = "If the log shows steps, give a pattern for them in the recipe's `logs.steps`."
    if reason.cause == "hang":
        proven = bool(found.stop or found.progress.steps.last_stamp)
    else:
        proven = found.progress.has_own_stamp and not fitting
    if not proven:
        return Reason("no_evidence", detail, remedy=remedy)
    reason = _with_line(reason, f"No step line was found. {remedy}")
    return reason._replace(remedy=remedy) if fitting else reason


def _as_failed(judgement: Judgement, reason: Reason, found: Evidence) -> Judgement:
    report = None if reason.rank is None else found.progress.ranks.get(reason.rank)
    node = (report.node if report else None) or reason.node or found.only_node
    suspect = found.suspect if has_trait(reason.cause, "in_collective") else None
    culprit, notes = suspect or reason.culprit, list(judgement.notes)
    if culprit and (suspect or culprit.rank != reason.rank):
        notes.append(f"Rank {culprit.rank} is the likely culprit: {culprit.why}.")
    return judgement.model_copy(
        update={
            "verdict": "FAIL",
            "cause": reason.cause,
            "summary": summarise(reason._replace(node=node)),
            "rank": reason.rank,
            "culprit": culprit.rank if culprit else None,
            "node": node,
            "evidence": [shown(line) for line in reason.evidence],
            "blame": reason.blame,
            "remedy": reason.remedy,
            "notes": notes,
            "err_tail": [shown(line) for line in found.err_tail],
            "step_tail": [shown(line) for line in found.progress.steps.tail],
        }
    )
