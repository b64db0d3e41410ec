"""Which rank missed or mismatched which collective, from the last entries of every rank's Flight Recorder."""

from collections import Counter
from pathlib import Path

from seatrial.probe.schema import Collective, FlightRecord
from seatrial.runs.markers import Suspect
from seatrial.runs.probe import read_processes

_UNEVEN = ("all_to_all", "gather", "scatter", "reduce_scatter")
"""The collectives to which each rank may give a tensor of its own size."""
_DEFAULT_GROUP = "0"

CallsByRank = dict[int, dict[int, Collective]]
"""Each rank's collectives in one process group, by their sequence numbers."""


def _in_words(call: Collective) -> str:
    sizes = " and ".join("x".join(map(str, shape)) or "1" for shape in call.input_sizes)
    return f"{call.name} of {sizes}" if sizes else call.name


def _signature(call: Collective) -> str:
    """Return what must be the same on all ranks."""
    return call.name if call.name.lstrip("_").startswith(_UNEVEN) else _in_words(call)


def _mismatch(calls: CallsByRank, of_group: str) -> Suspect | None:
    for number in sorted({number for each in calls.values() for number in each}):
        made = {rank: each[number] for rank, each in sorted(calls.items()) if number in each}
        (commonest, votes), *others = Counter(map(_signature, made.values())).most_common()
        if others:
            outlier = next(rank for rank in made if _signature(made[rank]) != commonest)
            peer = next(rank for rank in made if _signature(made[rank]) == commonest)
            tie = ", so one of the two is wrong" if others[0][1] == votes else ""
            why = (
                f"rank {outlier} called {_in_words(made[outlier])} as collective {number}{of_group}, "
                f"where rank {peer} called {_in_words(made[peer])}{tie}"
            )
            return Suspect(rank=outlier, why=why)
    return None


def _ranks_behind(calls: CallsByRank, of_group: str) -> dict[int, Suspect]:
    """Return the ranks that have not come as far as another."""
    reached = {rank: max(each, default=0) for rank, each in calls.items()}
    ahead = max(reached, key=reached.__getitem__)
    absent = {}
    for rank, last in reached.items():
        if last < reached[ahead]:
            missed = calls[ahead].get(last + 1)
            which = f" ({_in_words(missed)})" if missed else ""
            call = f"collective {last + 1}{of_group}{which}"
            why = f"rank {rank} never joined {call}, in which rank {ahead} waits"
            absent[rank] = Suspect(rank=rank, why=why)
    return absent


def find_suspect(folder: Path) -> Suspect | None:
    """Name a rank by the probe's records in `folder`, if the ranks' collectives disagree."""
    records = [record for process in read_processes(folder) for record in process.all(FlightRecord)]
    newest = {record.rank: record for record in sorted(records, key=lambda record: record.time)}
    members = {group: ranks for record in newest.values() for group, ranks in record.members.items()}
    suspects: dict[int, Suspect] = {}
    waiting: set[int] = set()
    for group, ranks in members.items():
        of_group = "" if group == _DEFAULT_GROUP else f" of group {group}"
        calls = {
            rank: {call.number: call for call in newest[rank].calls.get(group, [])}
            for rank in ranks
            if rank in newest
        }
        if mismatch := _mismatch(calls, of_group):
            return mismatch
        if calls and (absent := _ranks_behind(calls, of_group)):
            waiting |= calls.keys() - absent.keys()
            suspects = absent | suspects
    # A rank that waits in one group misses the collectives of its others.
    return next((suspects[rank] for rank in sorted(suspects) if rank not in waiting), None)
