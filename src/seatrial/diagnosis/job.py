"""The verdict on a job, or on a chain of jobs that each resumed from the one before."""

from collections.abc import Collection, Sequence
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.ending import ended_in_time, only_node
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.reading import read_job, recognise_format
from seatrial.diagnosis.root_cause import Reason, explain, is_symptom, last_words
from seatrial.diagnosis.rule import why_it_failed
from seatrial.diagnosis.series import Series
from seatrial.diagnosis.table import check_waivers, describe
from seatrial.diagnosis.wording import SKIMMED, shown, summarise
from seatrial.logs.numbers import resolution_of
from seatrial.logs.stamps import NO_YEAR
from seatrial.logs.steps import candidate_formats
from seatrial.runs.ending import Ending
from seatrial.runs.verdict import Judgement

DEFAULT_FLOOR = 10
_GIVE_PATTERN = "If the log shows steps, give a pattern for them in the recipe's `logs.steps`."
_COLLECTIVE = ("nccl_timeout", "rank_exited", "shape_mismatch")
_SAVE_FAILURES = ("checkpoint_write", "disk_full")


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

    A `foreign` job may have an empty job.err, as a quiet one does. Ours always holds markers.
    """
    check_waivers(waive, format)
    links = [read_job(*files, format) for files in jobs]
    last, series, notes = links[-1], Series(), []
    for link, (out, err, _) in zip(links, jobs, strict=True):
        for log in (out, err):
            if log in cut_logs and log.exists():
                link.gaps.append(f"{log.name} is shorter than it was when the job was first judged")
                link.log_lost = True
        series.extend(link.progress.series)
        if link.err_is_empty and not foreign and not link.gaps:
            link.gaps.append("job.err is empty")
    floor = min_iters if min_iters is not None else last.start.floor if last.start else DEFAULT_FLOOR
    iters, new_iters = last.progress.reader.iters, _new_iters(links)

    reason, failed = None, last
    for number, link in enumerate(links[:-1], 1):
        earlier = why_it_failed(link, waive)
        if earlier and not _breaks_chain(earlier):
            notes.append(f"Job {number} of the chain ended with {earlier.cause}.")
            earlier = Reason("no_evidence", "; ".join(link.gaps)) if link.log_lost else None
        if earlier and not reason:
            reason, failed = earlier._replace(detail=f"in job {number} of the chain, {earlier.detail}"), link
    reason = reason or why_it_failed(last, waive)
    if not (reason or (last.start and last.start.measuring)) and (
        reason := _shortfall(links, series, floor, new_iters)
    ):
        reason = _explain_shortfall(reason, last)
    if reason and not series.steps and reason.cause in ("too_few_iterations", "hang"):
        reason = _unread(reason, last, jobs[-1][:2])

    found = [failure.signature for link in links for failure in link.failures]
    waived = sorted({entry.id for entry in found if entry.harmless and entry.id and entry.id in waive})
    notes += [f"The harmless failure {name} was found and waived." for name in waived]
    if 0 < new_iters < iters:
        notes.append(f"Resumed from iteration {iters - new_iters}; {new_iters} iterations are new.")
    if last.progress.reader.best.guessed and series.steps:
        notes.append(f"The log was read in the known format `{last.progress.reader.name}`.")
    if any(link.skimmed for link in links):
        notes.append(SKIMMED)
    losses = series.losses()
    judgement = Judgement(
        verdict="PASS",
        summary=f"{_ending(last)} at iter {iters}.",
        iters=iters,
        new_iters=new_iters,
        min_iters=floor,
        loss_min=min(losses, default=None),
        loss_max=max(losses, default=None),
        first_loss=losses[0] if losses else None,
        notes=notes,
        waived=waived,
        sacct=last.ending.job,
        ranks_seen=len(last.progress.ranks) if format.rank else None,
        step_seconds=series.step_seconds(),
        samples_per_step=last.progress.throughput.get("samples"),
        flops_per_step=last.progress.throughput.get("flops"),
        loss_resolution=resolution_of(losses[-1], last.progress.step_tail) if losses else None,
        restarted=_restarted(links),
        stop_reason=last.stop.reason if last.stop else None,
    )
    return (_failed(judgement, reason, failed) if reason else judgement), series


def _breaks_chain(reason: Reason) -> bool:
    """Tell whether resuming does not cure this. It cures only what the cluster or the set-up did."""
    return bool(reason.harmless) or (reason.blame or describe(reason.cause).blame) not in (
        "cluster",
        "setup",
        "seatrial",
    )


def _new_iters(links: Sequence[Evidence]) -> int:
    reader, steps = links[-1].progress.reader, links[-1].progress.series.steps
    if reader.resumed_from or len(links) == 1 or not steps:
        return reader.new_iters
    return max(reader.iters - min(steps[0] - 1, links[-2].progress.reader.iters), 0)


def _restarted(links: Sequence[Evidence]) -> bool:
    """Tell whether the last job began at the step where the first did, though that had saved and gone on."""
    first, last = links[0].progress.series.steps, links[-1].progress.series.steps
    saved = any(link.checkpoint for link in links[:-1])
    return saved and len(first) > 1 and bool(last) and last[0] <= first[0]


def _ending(found: Evidence) -> str:
    row = found.ending.job
    if found.stop and found.stop.reason in ("evidence", "wall_clock"):
        return "Stopped " + (
            "with the evidence complete" if found.stop.reason == "evidence" else "by the wall clock"
        )
    return f"{row.state} {row.exit_code}" if row else "Ended"


def _shortfall(links: Sequence[Evidence], series: Series, floor: int, new_iters: int) -> Reason | None:
    last = links[-1]
    iters, latest = last.progress.reader.iters, list(last.progress.step_tail)[-1:]
    ended = f"{_ending(last)} at iter {iters}"
    if iters < floor or not new_iters:
        detail = f"{ended}, and the floor is {floor}" if iters < floor else f"{ended}, with no new iteration"
        return Reason("too_few_iterations", detail, latest)
    if not series.losses():
        return Reason("no_evidence", "no loss was logged", latest)
    if not any(link.checkpoint if link.start else link.progress.save_logged for link in links):
        where = "no complete checkpoint on disk" if last.start else "no save in the log"
        return Reason("no_checkpoint", f"{ended}, with {where}", latest)
    return None


def _explain_shortfall(reason: Reason, found: Evidence) -> Reason:
    """Name the exception that a trainer logged before it gave up, or in place of a save."""
    hint = None
    if reason.cause == "no_checkpoint":
        hint = next(
            (each for each in [*found.hints, *found.overcome] if each.signature.cause in _SAVE_FAILURES), None
        )
    elif reason.cause == "too_few_iterations":
        hint = last_words(found, unexplained=not ended_in_time(found, found.ending.job))
    if hint is None or (ended_in_time(found, found.ending.job) and is_symptom(hint)):
        return reason
    named = explain(hint, found, only_node(found.ending.job) is not None)
    return named._replace(evidence=[*named.evidence, reason.detail])


def _unread(reason: Reason, found: Evidence, logs: Sequence[Path]) -> Reason:
    """Say that no step line was found, since that may be a fault of the format and not of the run."""
    other = None if len(candidate_formats(found.progress.format)) > 1 else recognise_format(logs)
    detail, remedy = "no log format fits, or no step was logged", _GIVE_PATTERN
    if other:
        detail = "the recipe's log format fits no line"
        remedy = f"The log is in the known format `{other}`. Write `logs: {{format: {other}}}` in the recipe."
    stamp = found.progress.track.last_stamp
    if reason.cause == "hang":
        stands = bool(found.stop or stamp)
    else:  # OmniDreams' stamps, the only ones with no year, show that its format fits
        stands = not other and stamp is not None and stamp.year == NO_YEAR
    if stands:
        evidence = [*reason.evidence, f"No step line was found. {remedy}"]
        return reason._replace(evidence=evidence, remedy=remedy if other else reason.remedy)
    return Reason("no_evidence", detail, remedy=remedy)


def _failed(judgement: Judgement, reason: Reason, found: Evidence) -> Judgement:
    cause, rank = describe(reason.cause), reason.rank
    reported = found.progress.ranks.get(rank, (None, None))[1] if rank is not None else None
    node = reported or reason.node or only_node(found.ending.job)
    notes = judgement.notes
    culprit = (found.suspect if reason.cause in _COLLECTIVE else None) or reason.culprit
    if culprit and (culprit.rank != rank or culprit is found.suspect):
        notes = [*notes, f"Rank {culprit.rank} is the likely culprit: {culprit.why}."]
    return judgement.model_copy(
        update={
            "verdict": "FAIL",
            "cause": reason.cause,
            "summary": summarise(reason._replace(node=node)),
            "rank": rank,
            "culprit": culprit.rank if culprit else None,
            "node": node,
            "evidence": [shown(line) for line in reason.evidence or [reason.detail]],
            "blame": reason.blame or cause.blame,
            "remedy": reason.remedy or cause.remedy,
            "notes": notes,
            "err_tail": [shown(line) for line in found.err_tail],
            "step_tail": [shown(line) for line in found.progress.step_tail],
        }
    )
