"""A run's row of the report."""

import pytest

from seatrial.report.runs import run_result
from seatrial.runs.markers import Problem
from tests.validation.results import Results


@pytest.mark.parametrize(
    ("cause", "blame"),
    [
        ("node_unfit", "cluster"),
        ("launcher_failed", "cluster"),
        ("disk_full", "setup"),
        ("seatrial_failed", "seatrial"),
    ],
)
def test_a_trainer_that_never_started_is_blamed_on_what_kept_it_from_starting(
    tmp_path, monkeypatch, cause, blame
):
    monkeypatch.chdir(tmp_path)
    results = Results()
    results.train(outcome="never_started", start_failure=Problem(cause=cause, message="it went wrong"))
    row = run_result(results.state())
    assert (row.verdict, row.blame) == ("NOT_RUN", blame)
