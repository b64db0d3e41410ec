import pytest

from seatrial.datasets import workers
from tests.support.project import until


@pytest.mark.parametrize(
    ("items", "given", "machine", "expected"),
    [
        (1, 8, 8, 1),
        (16, 8, 8, 8),
        (12, 8, 8, 12),
        (18, 8, 8, 9),
        (1001, 8, 8, 8),
        (12, 8, 64, 8),
    ],
)
def test_a_short_last_round_is_spread_but_never_onto_cores_that_were_not_given(
    monkeypatch, items, given, machine, expected
):
    monkeypatch.setattr(workers, "available_cores", lambda: machine)
    assert workers.workers_for(items, given) == expected


def look(item):
    """The last item goes on until it learns of a spare core; the others say what they saw."""
    return until(workers.spare_core, seconds=30) if item == "last" else workers.spare_core()


def test_a_core_is_spare_only_once_the_other_items_are_done():
    assert workers.each(look, ["last", "a", "b", "c"], 2, "") == [True, False, False, False]
    assert workers.each(look, ["a"], 1, "") == [False]
