import json
from dataclasses import asdict

import pytest

from seatrial.job.deadlock import DeadlockWatch
from seatrial.probe.schema import Collective, FlightRecord

REDUCE, BROADCAST = Collective(7, "all_reduce", [[4]], True), Collective(7, "broadcast", [[4]], True)
DONE = Collective(6, "barrier", [])


def stall(folder, rank, **calls):
    members = {"world": [0, 1], "other": [0, 1]}
    record = FlightRecord(rank, members, {group: [DONE, call] for group, call in calls.items()})
    with (folder / f"{rank}.jsonl").open("a") as file:
        print(json.dumps({"event": record.kind, **asdict(record)}, separators=(",", ":")), file=file)


def second_of_the_stop(folder):
    watch = DeadlockWatch(folder, world=2)
    return next((second for second in range(120) if watch.is_deadlocked(second, progressed_at=0)), None)


@pytest.mark.parametrize(
    ("other", "second"),
    [
        ({"world": BROADCAST}, 6),
        ({"world": Collective(7, "all_reduce", [[5]], True)}, 6),
        ({"other": REDUCE}, 39),
        ({"world": Collective(8, "broadcast", [[4]], True)}, 39),
        ({"world": REDUCE}, None),
        ({"world": Collective(7, "all_reduce", [[2, 2]], True)}, None),
        ({"world": Collective(7, "broadcast", [[4]])}, None),
        ({"world": Collective(7, "coalesced", [], True)}, None),
        ({}, None),
    ],
)
def test_only_collectives_that_can_never_end_are_a_deadlock(tmp_path, other, second):
    stall(tmp_path, 0, world=REDUCE)
    stall(tmp_path, 1, **other)
    assert second_of_the_stop(tmp_path) == second


def test_a_rank_that_has_gone_on_since_its_stall_does_not_wait(tmp_path):
    stall(tmp_path, 0, world=REDUCE)
    stall(tmp_path, 1, other=REDUCE)
    with (tmp_path / "1.jsonl").open("a") as file:
        print('{"event":"count","updates":9,"backwards":9}', file=file)
    assert second_of_the_stop(tmp_path) is None
