"""Two members of a process group whose sequences of collectives differ. Really run, they would hang."""

from itertools import zip_longest
from typing import NamedTuple

from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.rehearsal.doubts import Doubts
from seatrial.diagnosis.rehearsal.ranks import Rank
from seatrial.probe.rehearsal.schema import Call
from seatrial.text import counted


class Side(NamedTuple):
    rank: Rank
    position: int | None
    """Of its call in the account, or None if it makes no further call in the group."""

    @property
    def call(self) -> Call | None:
        return None if self.position is None else self.rank.account.calls[self.position]

    @property
    def action(self) -> str:
        call = self.call
        if call is None:
            return f"rank {self.rank.number} {'has exited' if self.rank.has_finished else 'calls nothing'}"
        return f"rank {self.rank.number} calls {call.name} {call.agreed}".strip()

    @property
    def line(self) -> str:
        call, account = self.call, self.rank.account
        line = f"{self.action} after {counted(call.updates if call else account.updates, 'optimizer step')}"
        return f"{line}, at {account.sites[call.site].place}" if call else line


class Disagreement(NamedTuple):
    first: Side
    later: Side
    group_size: int

    @property
    def reason(self) -> Reason:
        sides = (self.first, self.later)
        detail = f"in a group of {self.group_size} ranks, {self.first.action} where {self.later.action}"
        evidence = [side.line for side in sides]
        for side in sides:
            if side.rank.has_finished and side.rank.account.data_ended and not side.rank.account.batches:
                detail = f"its loader gives no batch, so {detail}"
                return Reason("dataset_error", detail, evidence, side.rank.number, remedy=MORE_DATA)
            if side.call is None and side.rank.has_finished:
                return Reason("rank_exited", detail, evidence, side.rank.number)
        return Reason("hang", detail, evidence, remedy=_SAME_COLLECTIVES, blame="release")

    def doubt(self, doubts: Doubts) -> str | None:
        """The values that a call is given matter only if both ranks make the same kind of call."""
        first, later = self.first.call, self.later.call
        is_same_kind = bool(first and later and first.name == later.name)
        for side in (self.first, self.later):
            if (call := side.call) is None:
                continue
            site = side.rank.account.sites[call.site]
            # A call's tensor holds that call's own answer afterwards, which does not change its size.
            given = set(site.given) - {call.site} if is_same_kind else set()
            if doubt := doubts.about(side.rank, given.union(site.decided_by), side.position):
                return doubt
        return None


_MOST_STEPS_APART = 2
MORE_DATA = "Add data, or use a smaller batch or fewer ranks."
_SAME_COLLECTIVES = "Have every member of a process group make the same collectives, in the same order."


def _may_yet_join(absent: Side, waiting: Side) -> bool:
    """A rank that the rehearsal has ended might have made the call next, unless it is steps ahead by now."""
    if absent.call or absent.rank.has_finished or waiting.call is None:
        return False
    return absent.rank.account.updates <= waiting.call.updates + _MOST_STEPS_APART


def first_disagreement(first: Rank, later: Rank) -> Disagreement | None:
    """Compare two sound ranks."""
    found = []
    for group in first.sequences.keys() & later.sequences.keys():
        for positions in zip_longest(first.sequences[group], later.sequences[group]):
            sides = Side(first, positions[0]), Side(later, positions[1])
            if _may_yet_join(*sides) or _may_yet_join(*reversed(sides)):
                break
            if len({side.call and (side.call.name, side.call.agreed) for side in sides}) > 1:
                found.append(Disagreement(*sides, len(first.account.groups[group])))
                break
    end = len(first.account.calls)
    return min(
        found, key=lambda each: end if each.first.position is None else each.first.position, default=None
    )
