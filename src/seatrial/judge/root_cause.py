"""Tells the first failure of a job from what it set off."""

from collections.abc import Sequence
from typing import NamedTuple

from seatrial.config.logs import Blame, Signature
from seatrial.judge.evidence import Evidence
from seatrial.judge.failures import Failure
from seatrial.judge.logs.lines import Line

# A process that only says that it, or its peer, has gone. The reason may reach the log a moment later.
_SAYS_NOTHING = {"exit", "other_exit", "signal", "peer_gone", "store_gone", "worker_gone"}
_VAGUE = {*_SAYS_NOTHING, "killed", "bus_error"}
_EXITS = {"exit", "other_exit"}
_SET_OFF = {"nccl_timeout", "rendezvous"}


class Reason(NamedTuple):
    cause: str
    detail: str
    evidence: Sequence[str] = ()
    rank: int | None = None
    node: str | None = None
    blame: Blame | None = None
    remedy: str | None = None
    harmless: str | None = None
    """The id by which it could be waived."""


def is_symptom(failure: Failure) -> bool:
    """Whether a lost node or a killed process elsewhere would look like this."""
    signature = failure.signature
    return signature.id in _VAGUE or signature.cause in _SET_OFF or signature.cause == "nccl_network"


def first_failure(failures: Sequence[Failure], found: Evidence, one_node: bool) -> Failure:
    first = failures[0]
    if first.signature.id not in _SAYS_NOTHING:
        return first
    for failure in failures:
        if failure.signature.id not in _SAYS_NOTHING and failure.signature.cause not in _SET_OFF:
            return failure
    if first.signature.id == "peer_gone" and first.line.rank is not None:
        # The peer that the others lost is the rank that left without a word.
        for failure in failures:
            rank = found.launchers.rank_of(failure.line, one_node)
            if failure.signature.id in _EXITS and rank is not None and rank not in found.reporters:
                return failure
    return first


def explain(failure: Failure, found: Evidence, one_node: bool) -> Reason:
    """Names the cause, taking it from another line if that says more than the failure's own words."""
    signature, headline, evidence = failure.signature, failure.headline, failure.evidence
    clue = _clue_to(failure, found)
    on_stdout = next((each for each in found.failures["out"] if not (each.minor or each.effect)), None)
    if signature.id in _EXITS and on_stdout and not (clue and clue[0].fatal):
        signature, headline = on_stdout.signature, on_stdout.headline
        evidence = [*on_stdout.evidence, *evidence]
    elif clue and clue[0].cause != signature.cause:
        signature, headline, evidence = clue[0], clue[1].text, [clue[1].whole, *evidence]
    elif clue and clue[1].whole not in evidence:
        evidence = [*evidence, clue[1].whole]
    # The rank that a launcher saw die says nothing about a failure that ended no rank.
    ended_a_rank = not (failure.in_launcher or failure.minor)
    rank = found.launchers.rank_of(failure.line, one_node) if ended_a_rank else failure.line.rank
    node, harmless = found.launchers.node_of(failure.line, rank), signature.id if signature.harmless else None
    blame, remedy = signature.blame, signature.remedy
    return Reason(signature.cause, headline, evidence, rank, node, blame, remedy, harmless)


def _clue_to(failure: Failure, found: Evidence) -> tuple[Signature, Line] | None:
    own = failure.signature
    names = {"exit" if own.id in _EXITS else own.id, own.cause}
    # A later line can explain a death, which Slurm reports late, but not an error that has words of its own.
    fitting = [
        (signature, clue.line)
        for signature, clue in found.clues.items()
        if names & set(signature.explains) and (own.id in _VAGUE or clue.position < failure.position)
    ]
    return min(fitting, key=lambda each: not each[0].fatal, default=None)
