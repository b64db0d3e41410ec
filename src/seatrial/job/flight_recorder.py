"""Which rank missed or mismatched which collective, from the last entries of every rank's Flight Recorder."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from seatrial.files import refresh
from seatrial.runs.markers import Suspect

# Each rank gives these a tensor of its own size.
_UNEVEN = ("all_to_all", "gather", "scatter", "reduce_scatter")

Calls = dict[int, tuple[str, Any]]
"""By its number in the group, a collective's name and the sizes of its inputs."""


def _words(call: tuple[str, Any]) -> str:
    name, sizes = call
    return f"{name} of {' and '.join('x'.join(map(str, each)) or '1' for each in sizes)}" if sizes else name


def _mismatch(calls: dict[int, Calls], group: str) -> Suspect | None:
    for number in sorted({number for each in calls.values() for number in each}):
        made = {rank: each[number] for rank, each in sorted(calls.items()) if number in each}
        kinds = {
            rank: repr((name, None if name.lstrip("_").startswith(_UNEVEN) else sizes))
            for rank, (name, sizes) in made.items()
        }
        (usual, most), *others = Counter(kinds.values()).most_common()
        if others:
            odd, peer = (
                next(rank for rank in kinds if (kinds[rank] == usual) == same) for same in (False, True)
            )
            tie = ", so one of the two is wrong" * (others[0][1] == most)
            why = (
                f"rank {odd} called {_words(made[odd])} as collective {number}{group}, "
                f"where rank {peer} called {_words(made[peer])}{tie}"
            )
            return Suspect(rank=odd, why=why)
    return None


def find_suspect(folder: Path) -> Suspect | None:
    refresh(folder)
    dumps = [
        json.loads(path.read_bytes())
        for path in sorted(folder.glob("*.collectives"), key=lambda path: path.stat().st_mtime_ns)
    ]
    by_rank = {dump["rank"]: dump for dump in dumps}
    members = {name: ranks for dump in by_rank.values() for name, ranks in dump["members"].items()}
    missed: dict[int, Suspect] = {}
    waiting: set[int] = set()
    for name, ranks in members.items():
        where = "" if name == "0" else f" of group {name}"
        calls = {
            rank: {number: (kind, sizes) for number, kind, sizes in by_rank[rank]["groups"].get(name, [])}
            for rank in ranks
            if rank in by_rank
        }
        if found := _mismatch(calls, where):
            return found
        reached = {rank: max(each, default=0) for rank, each in calls.items()}
        ahead = max(reached, key=reached.__getitem__)
        behind = [rank for rank in reached if reached[rank] < reached[ahead]]
        waiting |= set(reached) - set(behind) if behind else set()
        for rank in behind:
            number = reached[rank] + 1
            call = f" ({_words(calls[ahead][number])})" if number in calls[ahead] else ""
            missed.setdefault(
                rank,
                Suspect(
                    rank=rank,
                    why=(
                        f"rank {rank} never joined collective {number}{where}{call}, "
                        f"in which rank {ahead} waits"
                    ),
                ),
            )
    # A rank that waits in one group misses the collectives of its others.
    return next((missed[rank] for rank in sorted(missed) if rank not in waiting), None)
