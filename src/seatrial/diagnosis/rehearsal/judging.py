"""The outcome of one shape's rehearsal. It `fails` only on what a real run would meet too."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.rehearsal.disagreement import MORE_DATA, first_disagreement
from seatrial.diagnosis.rehearsal.doubts import Doubts
from seatrial.diagnosis.rehearsal.ranks import Rank, account_in
from seatrial.diagnosis.wording import shown, summarise
from seatrial.plan.matrix import Run
from seatrial.plan.rehearsal import UPDATES, rehearsed_ranks
from seatrial.probe.rehearsal.schema import Account
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.rehearsals import RankStart, Rehearsal
from seatrial.text import counted

_GIB = 2**30
_LAST_LINES = 5
_MEMORY_CAUSES = ("cuda_oom", "host_oom")
_PROVABLE_CAUSES = (
    *("exception", "config_error", "shape_mismatch", "dataset_error", "import_error"),
    *(*_MEMORY_CAUSES, "cuda_error", "ddp_unused_parameters"),
)
"""Any other is about the machine, the network, a checkpoint or a loss, and none of those is the real one."""
_NO_ACCOUNT = Account(ending="exited", doubt="no Python process of the rank has left an account")


class Finding(NamedTuple):
    reason: Reason
    doubt: str | None
    """Why it proves nothing, as a clause."""
    by_first_start: bool = False
    """Whether the first start shows it by itself. That one has met no file that another has left."""


class JudgedRehearsal:
    """`folder` is the shape's. This only reads, and may be asked before all ranks have been started."""

    def __init__(self, run: Run, folder: Path, starts: list[RankStart], logs: LogFormat) -> None:
        self._run, self._logs = run, logs
        ranks = [
            Rank(each, folder / each.name, account_in(folder / each.name) or _NO_ACCOUNT) for each in starts
        ]
        self._first_start = ranks[0]
        self._ranks = list({rank.number: rank for rank in ranks if not rank.start.is_repeat}.values())
        """The latest start of each rank."""
        self._repeat = next((rank for rank in ranks if rank.start.is_repeat), None)
        self._doubts = Doubts(self._ranks)

    def lacked_a_message(self, number: int) -> bool:
        """Tell whether a rank fell short after it had waited for one that had not been rehearsed yet."""
        return any(
            rank.number == number and rank.account.lacked_a_message and not rank.is_sound
            for rank in self._ranks
        )

    @cached_property
    def finding(self) -> Finding | None:
        """The first finding that is free of doubt, or else the first of all."""
        findings = [*filter(None, map(self._failure_of, self._ranks)), *self._too_few_steps(), *self._hangs()]
        return min(findings, key=lambda each: each.doubt is not None, default=None)

    @property
    def rehearsal(self) -> Rehearsal:
        peaks = [rank.account.peak_gpu_bytes for rank in self._ranks if rank.account.peak_gpu_bytes]
        sizes = [rank.bytes_per_step for rank in self._ranks if rank.bytes_per_step is not None]
        numbers = [rank.number for rank in self._ranks]
        named = f"Ranks {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}" if numbers[1:] else "Rank 0"
        result = Rehearsal(
            outcome="ok",
            detail=f"{named} made {counted(max(map(_steps_of, self._ranks)), 'step')}.",
            peak_gpu_gb=round(max(peaks) / _GIB, 3) if peaks else None,
            bytes_per_step=max(sizes, default=None),
            ranks=numbers,
        )
        if self.finding is None:
            return result
        reason = self.finding.reason.completed()
        changes = {
            "outcome": "fails",
            "detail": _in_words(reason),
            "evidence": list(map(shown, reason.evidence)),
        }
        changes |= {name: getattr(reason, name) for name in ("cause", "rank", "blame", "remedy")}
        doubt = self.finding.doubt or self._doubt_after_repeat(self.finding)
        failed = result.model_copy(update=changes)
        return failed.in_doubt(shown(doubt)) if doubt else failed

    def _failure_of(self, rank: Rank) -> Finding | None:
        account, start, is_first = rank.account, rank.start, rank is self._first_start
        if rank.is_sound:
            return None
        if account.ending == "no_data":
            return Finding(_empty_loader(rank), self._doubts.about_site(rank, account.data_ended), is_first)
        if not rank.has_crashed:
            detail = account.doubt if account.ending == "stuck" else start.detail
            reason = Reason("no_evidence", detail or start.ending, rank=rank.number)
            return Finding(reason, "its peers were not there")
        reason = self._diagnosed(rank)
        return Finding(reason, account.doubt or self._doubt_about_crash(rank, reason), is_first)

    def _diagnosed(self, rank: Rank) -> Reason:
        # These are slow to import, and most rehearsals have no log to read.
        from seatrial.diagnosis.engine import diagnose
        from seatrial.diagnosis.reading import read_job

        logs = Attempt(rank.folder)
        found = read_job(logs.out, logs.err, Ending(), self._logs)
        reason = diagnose(found) or Reason("exception", rank.start.detail)
        last_words = [line for line in found.err_tail if line.strip() and not line.startswith("[seatrial")]
        if reason.cause == "exception" and not reason.place and last_words:  # as after sys.exit("why")
            reason = reason._replace(detail=last_words[-1], evidence=last_words[-_LAST_LINES:])
        if refusal := rank.account.refusal:
            place = rank.account.error.place if rank.account.error else ""
            reason = Reason("shape_mismatch", refusal, [f"{refusal}, at {place}"])
        return reason._replace(rank=rank.number, node=None)

    def _doubt_about_crash(self, rank: Rank, reason: Reason) -> str | None:
        if reason.cause not in _PROVABLE_CAUSES:
            return f"a rehearsal cannot prove {reason.cause}"
        if reason.cause == "exception" and rank.account.doubt_if_unnamed:
            return rank.account.doubt_if_unnamed
        if reason.cause in _MEMORY_CAUSES and rank.account.error:
            return self._doubts.about_memory(rank, rank.account.error)
        # A kernel's error is raised later, by whatever call comes next.
        site = None if reason.cause == "cuda_error" else rank.account.error
        return self._doubts.about_site(rank, site)

    def _too_few_steps(self) -> Iterator[Finding]:
        """Find a trainer that ends by itself, short of its floor."""
        needed = min(self._run.floor, UPDATES)
        short = [rank for rank in self._ranks if rank.has_finished and _steps_of(rank) < needed]
        if len(short) < len(self._ranks):
            return
        rank = short[0]
        account, steps = rank.account, counted(max(map(_steps_of, short)), "step")
        if account.data_ended and not account.batches:
            reason = _empty_loader(rank)
        elif account.data_ended:
            detail = f"its data ran out after {steps}, and the floor is {self._run.floor}"
            reason = Reason("too_few_iterations", detail, rank=rank.number, remedy=MORE_DATA)
        else:
            detail = f"it ended after {steps}, and the floor is {self._run.floor}"
            reason = Reason("too_few_iterations", detail, rank=rank.number)
        doubt = account.doubt or self._doubts.about_site(rank, account.data_ended)
        if len(self._ranks) < len(rehearsed_ranks(self._run.shape)):
            doubt = "another rank may go on"
        yield Finding(reason, doubt, by_first_start=True)

    def _hangs(self) -> Iterator[Finding]:
        for first, later in combinations([rank for rank in self._ranks if rank.is_sound], 2):
            if found := first_disagreement(first, later):
                yield Finding(found.reason, found.doubt(self._doubts))

    def _doubt_after_repeat(self, finding: Finding) -> str | None:
        """A later rank may only have met what the first one left behind, or another clock or random number.

        So the first rank is started again, and must not now do what it did not do before.
        """
        first, repeat = self._ranks[0], self._repeat
        if finding.by_first_start:
            return None
        if repeat is None:
            return f"rank {first.number} was not started again to confirm it"
        if not (first.is_sound or repeat.is_sound):
            return f"rank {first.number} did not get far enough to do its part for the others"
        places = {rank.account.error.place for rank in self._ranks[1:] if rank.account.error}
        fails_alike = repeat.account.error is not None and repeat.account.error.place in places
        is_hang = all(rank.is_sound for rank in self._ranks)
        if fails_alike or (is_hang and _collectives_of(repeat) != _collectives_of(first)):
            return f"rank {first.number} did not do the same when it was started again, with its files there"
        return None


def _in_words(reason: Reason) -> str:
    return shown(f"The ranks would hang: {reason.detail}.") if reason.cause == "hang" else summarise(reason)


def _steps_of(rank: Rank) -> int:
    """Where no step is logged, the recipe may count each backward pass as one."""
    logged, account = rank.start.logged_steps, rank.account
    return (
        account.updates if account.ending == "trained" else max(account.updates, logged or account.backwards)
    )


def _collectives_of(rank: Rank) -> list[tuple[str, str, str]]:
    return [(call.group, call.name, call.agreed) for call in rank.account.calls if call.group]


def _empty_loader(rank: Rank) -> Reason:
    place = rank.account.data_ended.place if rank.account.data_ended else ""
    return Reason(
        "dataset_error", f"its loader gives no batch, at {place}", rank=rank.number, remedy=MORE_DATA
    )
