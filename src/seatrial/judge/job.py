"""The verdict on a job, or on a chain of jobs that each resumed from the one before."""

import re
from collections.abc import Sequence
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.judge.ending import only_node
from seatrial.judge.evidence import Evidence, read_job
from seatrial.judge.root_cause import Reason
from seatrial.judge.rule import all_failures, why_it_failed
from seatrial.judge.series import Series
from seatrial.judge.table import check_waivers, describe
from seatrial.runs.ending import Ending
from seatrial.runs.verdict import Judgement

DEFAULT_FLOOR = 10
_TOKEN = re.compile(r"\b(hf_|wandb_v1_|gh[pousr]_)\w{20,}|(Bearer )[\w.~+/=-]{16,}")


def judge_chain(
    jobs: Sequence[tuple[Path, Path, Ending]],
    *,
    format: LogFormat,
    min_iters: int | None,
    waive: Sequence[str] = (),
    foreign: bool = False,
) -> tuple[Judgement, Series]:
    """Judge jobs that are each given as (out, err, ending), earliest first.

    A `foreign` job may have an empty job.err, as a quiet one does. Ours always holds markers.
    """
    check_waivers(waive, format)
    links = [read_job(*files, format) for files in jobs]
    last, series, notes = links[-1], Series(), []
    for link in links:
        series.extend(link.progress.series)
        if link.err_is_empty and not foreign and not link.gaps:
            link.gaps.append("job.err is empty")
    floor = min_iters if min_iters is not None else last.start.floor if last.start else DEFAULT_FLOOR
    iters, new_iters = last.progress.reader.iters, _new_iters(links)

    reason, culprit = None, last
    for number, link in enumerate(links[:-1], 1):
        earlier = why_it_failed(link, waive)
        if earlier and not _breaks_chain(earlier):
            notes.append(f"Job {number} of the chain ended with {earlier.cause}.")
            earlier = Reason("no_evidence", "; ".join(link.gaps)) if link.log_lost else None
        if earlier and not reason:
            reason, culprit = earlier._replace(detail=f"in job {number} of the chain, {earlier.detail}"), link
    reason = reason or why_it_failed(last, waive) or _shortfall(links, series, floor, new_iters)

    found = [failure.signature for link in links for failure in all_failures(link)]
    waived = sorted({entry.id for entry in found if entry.harmless and entry.id and entry.id in waive})
    notes += [f"The harmless failure {name} was found and waived." for name in waived]
    if 0 < new_iters < iters:
        notes.append(f"Resumed from iteration {iters - new_iters}; {new_iters} iterations are new.")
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
        stop_reason=last.stop.reason if last.stop else None,
    )
    return (_failed(judgement, reason, culprit) if reason else judgement), series


def _breaks_chain(reason: Reason) -> bool:
    """Resuming cures what the cluster or the set-up did, but not what the release may have done."""
    return bool(reason.harmless) or (reason.blame or describe(reason.cause).blame) not in ("cluster", "setup")


def _new_iters(links: Sequence[Evidence]) -> int:
    reader, steps = links[-1].progress.reader, links[-1].progress.series.steps
    if reader.resumed_from or len(links) == 1 or not steps:
        return reader.new_iters
    return max(reader.iters - min(steps[0] - 1, links[-2].progress.reader.iters), 0)


def _ending(found: Evidence) -> str:
    row = found.ending.job
    if found.stop and found.stop.reason in ("evidence", "wall_clock"):
        return "Stopped " + (
            "with the evidence complete" if found.stop.reason == "evidence" else "by the wall clock"
        )
    return f"{row.state} {row.exit_code}" if row else "Ended"


def _shortfall(links: Sequence[Evidence], series: Series, floor: int, new_iters: int) -> Reason | None:
    last = links[-1]
    iters, shown = last.progress.reader.iters, list(last.progress.step_tail)[-1:]
    ended = f"{_ending(last)} at iter {iters}"
    if iters < floor or not new_iters:
        detail = f"{ended}, and the floor is {floor}" if iters < floor else f"{ended}, with no new iteration"
        unread = "No step line was found. If there are some, the recipe's `logs.steps` does not fit them."
        return Reason("too_few_iterations", detail, shown or [unread])
    if not series.losses():
        return Reason("no_evidence", "no loss was logged", shown)
    if not any(link.checkpoint if link.start else link.progress.save_logged for link in links):
        where = "no complete checkpoint on disk" if last.start else "no save in the log"
        return Reason("no_checkpoint", f"{ended}, with {where}", shown)
    return None


def _failed(judgement: Judgement, reason: Reason, found: Evidence) -> Judgement:
    cause, rank = describe(reason.cause), reason.rank
    reported = found.progress.ranks.get(rank, (None, None))[1] if rank is not None else None
    node = reported or reason.node or only_node(found.ending.job)
    meaning = f"A harmless failure ({reason.harmless}) breaks the rule" if reason.harmless else cause.meaning
    place = "" if rank is None else f" (rank {rank} on {node})" if node else f" (rank {rank})"
    return judgement.model_copy(
        update={
            "verdict": "FAIL",
            "cause": reason.cause,
            "summary": f"{meaning}{place}: {_shown(' '.join(reason.detail.split()), 240).rstrip('.: ')}.",
            "rank": rank,
            "node": node,
            "evidence": [_shown(line) for line in reason.evidence or [reason.detail]],
            "blame": reason.blame or cause.blame,
            "remedy": reason.remedy or cause.remedy,
            "err_tail": [_shown(line) for line in found.err_tail],
            "step_tail": [_shown(line) for line in found.progress.step_tail],
        }
    )


def _shown(line: str, width: int = 1000) -> str:
    """Log text that is safe to print and to store: no token, no control character, no great length."""
    line = re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", "\ufffd", _TOKEN.sub(r"\1\2[hidden]", line))
    return line if len(line) <= width else line[: width - 1] + "…"
