"""Recognising a report that is no longer what was written, and moving it aside."""

import pytest

from seatrial import owned
from seatrial.report.files import LOCK_FILE, REPORT_FILES, archive
from seatrial.report.staleness import current_summary, mark_current
from seatrial.runs.results_folder import reserve_results


@pytest.fixture
def results(tmp_path):
    reserve_results(tmp_path)
    for name in (*REPORT_FILES, LOCK_FILE):
        (tmp_path / name).write_text("Verdict: FAIL")
    mark_current(tmp_path, "key", "Overall: FAIL")
    return tmp_path


def test_a_report_is_current_only_for_its_key_and_while_no_byte_has_changed(results):
    assert (current_summary(results, "key"), current_summary(results, "other")) == ("Overall: FAIL", None)
    (results / "report.md").write_text("Verdict: PASS")
    assert current_summary(results, "key") is None


@pytest.mark.parametrize(
    "stamp", ["", "[]", "null", '{"format": 1, "key": "key", "sizes": {}, "summary": ""}']
)
def test_a_damaged_or_earlier_stamp_has_the_report_written_again(results, stamp):
    (results / "inputs/report.json").write_text(stamp)
    assert current_summary(results, "key") is None
    mark_current(results, "key", "again")
    assert current_summary(results, "key") == "again"


def test_archiving_moves_the_report_and_keeps_the_lock_in_both_places(results):
    folder = archive(results)
    assert {path.name for path in folder.iterdir()} == {*REPORT_FILES, LOCK_FILE}
    assert [name for name in (*REPORT_FILES, LOCK_FILE) if (results / name).exists()] == [LOCK_FILE]
    assert (current_summary(results, None), archive(results)) == (None, None)


def test_a_file_of_the_users_with_a_reports_name_is_not_moved(tmp_path):
    (tmp_path / "report.md").write_text("my notes")
    with pytest.raises(owned.NotOursError):
        archive(tmp_path)
    assert (tmp_path / "report.md").read_text() == "my notes"
