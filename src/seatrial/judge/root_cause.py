"""Tells the first failure of a job from what it set off."""

from collections.abc import Sequence
from typing import NamedTuple

from seatrial.config.logs import Blame
from seatrial.judge.failures import Failure
from seatrial.judge.findings import Findings

# A process that only says that it, or its peer, has gone. The reason may reach the log a moment later.
_SAYS_NOTHING = {"exit", "other_exit", "signal", "peer_gone", "store_gone", "worker_gone"}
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
    return signature.id in {*_SAYS_NOTHING, "killed", "nccl_error"} or signature.cause in {
        *_SET_OFF,
        "nccl_network",
    }


def first_failure(failures: Sequence[Failure], found: Findings, one_node: bool) -> Failure:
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


def explain(failure: Failure, found: Findings, one_node: bool) -> Reason:
    """Names the cause, taking it from another line if that says more than the failure's own words."""
    signature, headline, evidence = failure.signature, failure.headline, failure.evidence
    names = {"exit" if signature.id in _EXITS else signature.id, signature.cause}
    clue = next((item for item in found.clues.items() if names & set(item[0].explains)), None)
    on_stdout = [each for each in found.failures["out"] if not each.minor and not each.effect]
    if "exit" in names and on_stdout and not (clue and clue[0].fatal):
        signature, headline, evidence = (
            on_stdout[0].signature,
            on_stdout[0].headline,
            [*on_stdout[0].evidence, *evidence],
        )
    elif clue and clue[0].cause != signature.cause:
        signature, headline = clue[0], clue[1].text
        evidence = [clue[1].whole, *evidence]
    elif clue and clue[1].whole not in evidence:
        evidence = [*evidence, clue[1].whole]
    by_launcher = failure.signature.id == "signal" or failure.minor
    rank = failure.line.rank if by_launcher else found.launchers.rank_of(failure.line, one_node)
    node = found.launchers.node_of(failure.line, rank)
    harmless = signature.id if signature.harmless else None
    return Reason(
        signature.cause, headline, evidence, rank, node, signature.blame, signature.remedy, harmless
    )
