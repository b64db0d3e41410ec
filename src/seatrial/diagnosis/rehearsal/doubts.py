"""Which of the answers that a rehearsed rank got may differ from the real ones."""

from collections.abc import Collection

from seatrial.diagnosis.rehearsal.ranks import Rank
from seatrial.probe.rehearsal.schema import Site


class Doubts:
    """An answer is trusted if a rehearsed rank really sent it, or if the rehearsed members of its group all
    had the same input, as the faked world assumes. Either way, that input must not rest on a doubtful answer.
    """

    def __init__(self, ranks: list[Rank]) -> None:
        self._ranks = ranks
        self._trusted: dict[tuple[Rank, int], bool] = {}

    def about(self, rank: Rank, sites: Collection[int] | None, before: int | None = None) -> str | None:
        """Name an untrusted answer from one of these sites, or with None from any, before a call."""
        for index, call in enumerate(rank.account.calls[:before]):
            if call.faked and (sites is None or call.site in sites) and not self._is_trusted(rank, index):
                what = f"a faked {call.name}" if call.group or call.size else call.name
                return f"it may come from {what}, at {rank.account.sites[call.site].place}"
        return None

    def about_site(self, rank: Rank, site: Site | None, before: int | None = None) -> str | None:
        """With no site, any answer may have had a part."""
        return self.about(rank, {*site.decided_by, *site.given} if site else None, before)

    def about_memory(self, rank: Rank, error: Site) -> str | None:
        """A count of tokens goes into the whole step, but takes no memory unless something is sized by it."""
        counts = {call.site for call in rank.account.calls if call.name in ("all_reduce", "all_gather")}
        machine = {call.site for call in rank.account.calls if not (call.group or call.size)}
        return self.about(rank, set(error.decided_by) - counts | set(rank.account.sizing) - machine)

    def _is_trusted(self, rank: Rank, index: int) -> bool:
        if (rank, index) not in self._trusted:
            self._trusted[rank, index] = False  # ranks that disagree could make the question circular
            witnesses = self._witnesses(rank, index)
            self._trusted[rank, index] = bool(witnesses) and not any(
                self.about_site(peer, peer.account.sites[peer.account.calls[place].site], place)
                for peer, place in witnesses
            )
        return self._trusted[rank, index]

    def _witnesses(self, rank: Rank, index: int) -> list[tuple[Rank, int]]:
        """Return the calls on which an answer rests, or none if the rehearsal does not bear it out."""
        call = rank.account.calls[index]
        if call.group is None:
            return []
        position = rank.sequences[call.group].index(index)
        calls = [
            (peer, peer.sequences[call.group][position])
            for peer in self._ranks
            if position < len(peer.sequences.get(call.group, []))
        ]
        if any(peer.account.calls[place].name != call.name for peer, place in calls):
            return []
        if call.sender is not None:
            return [(peer, place) for peer, place in calls if peer.number == call.sender]
        digests = {peer.account.calls[place].digest for peer, place in calls}
        return calls if len(calls) > 1 and call.digest and digests == {call.digest} else []
