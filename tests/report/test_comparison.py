"""`seatrial compare` on two reports, and `seatrial history`."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from seatrial.cli.main import build
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.report.block import terminal_summary
from seatrial.report.comparison import side_by_side
from seatrial.report.markdown import markdown_text
from seatrial.runs.report import CheckOutcome, Provenance
from seatrial.runs.sanity import Sanity
from tests.report.reports import GIB, HOSTILE, failed, not_run, report, run
from tests.support.project import ROOT


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def seatrial(*words, code=0):
    result = CliRunner().invoke(build(list(words)), words, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def measured(seconds, loss, memory, **changes):
    sanity = Sanity(state="healthy", summary="", peak_memory=memory * GIB)
    return run(step_seconds=seconds, loss_curve={1: 2.0, 10: loss}, sanity=sanity, **changes)


def test_two_reports_are_shown_side_by_side_with_what_changed(tmp_path):
    checks = [CheckOutcome(name="updates", status="pass", detail="")]
    before = Provenance(seatrial="0", packages={"torch": "2.4", "av": "1"}, settings={"tier": "fastrun"})
    after = before.model_copy(update={"packages": {"torch": "2.5", "av": "1"}, "assets": {"vae": HOSTILE}})
    report(measured(1, 1.0, 40), run("E2"), run("E3"), provenance=before).save(tmp_path / "a.json")
    newer = report(
        measured(2, 1.5, 61, checks=checks), failed("E2", text=HOSTILE), provenance=after, sha="f" * 40
    )
    newer.save(tmp_path / "b.json")
    inputs = set(tmp_path.iterdir())

    both = json.loads(seatrial("compare", "a.json", "b.json", "--json", code=1))
    assert [(each["run"], each["comparison"]["state"]) for each in both["runs"]] == [
        ("E1-8gpu", "beyond"),
        ("E2-8gpu", "not_compared"),
        ("E3-8gpu", "not_compared"),
    ]
    assert (both["changes"]["packages"], both["changes"]["commits"]) == (
        {"torch": {"a": "2.4", "b": "2.5"}},
        None,
    )
    text, page = (
        seatrial("compare", "a.json", "b.json", "--html", "page.html", code=1),
        tmp_path / "page.html",
    )
    for words in (
        "FAIL cuda_oom",
        "Check updates",
        "61.0 GiB",
        "+50.0%",
        "+100.0%",
        "not planned",
        "torch: 2.4",
    ):
        assert words in text and words in page.read_text()
    assert "\x1b" not in text and "<script" not in page.read_text()
    assert page.read_text().count('class="line"') == 2
    assert set(tmp_path.iterdir()) - inputs == {page}


def test_the_terminal_and_markdown_say_how_a_release_differs_from_its_baseline():
    same = [run(f"E{number}") for number in range(2, 9)]
    old = report(measured(1, 1.0, 40), *same)
    new = report(measured(2, 1.5, 61), *same, provenance=Provenance(seatrial="0", packages={"torch": "2.5"}))
    new = new.model_copy(update={"comparison": side_by_side(old, new, ("v1", "v2"), Tolerances(), None)})
    assert terminal_summary(new).split("\n\n")[-2].splitlines() == [
        "E1-8gpu against v1: PASS in both; beyond tolerance. "
        "Final loss 1 -> 1.5. Step time 1 s -> 2 s. Peak GPU memory 40.0 GiB -> 61.0 GiB.",
        "No difference from v1 was found in 7 of the runs.",
        "Changed since v1: packages (torch).",
    ]
    assert "Packages: torch: none -> 2.5" in markdown_text(new)


def test_a_run_that_only_a_check_has_failed_is_still_compared():
    check = CheckOutcome(name="updates", status="fail", detail="")
    new = report(measured(1, 1.5, 40, verdict="FAIL", cause="no_update", checks=[check]))
    (pair,) = side_by_side(report(measured(1, 1.0, 40)), new, ("v1", "v2"), Tolerances(), None).runs
    assert pair.headline == "PASS, then FAIL no_update; beyond tolerance"


def test_a_baseline_that_was_never_trained_is_not_called_a_failure():
    both = side_by_side(report(not_run(gpus=8)), report(failed()), ("v1", "v2"), Tolerances(), None)
    assert (both.a.verdict, both.b.verdict) == ("NOT_RUN", "FAIL")


def test_a_report_of_format_1_compares_with_itself_and_a_missing_one_is_named():
    stored = str(ROOT / "tests/stored/format1/results/report.json")
    assert "Commits: the same" in seatrial("compare", stored, stored, code=1)
    with pytest.raises(InputError, match=r"old\.json does not exist"):
        seatrial("compare", "old.json", stored)


def test_history_has_each_validation_once_with_those_of_format_1_and_its_trends(tmp_path):
    results = tmp_path / "results"
    assert "no report yet" in seatrial("history")
    for day, (sha, seconds) in enumerate([("a", 1), ("a", 1), ("b", 1.5)], start=1):
        made = report(
            measured(seconds, 1 / seconds, 40, folder=sha), failed("E2", iters=1), sha=sha * 40, ref=HOSTILE
        )
        made = made.model_copy(update={"created_at": f"2099-01-0{day}T00:00:00+00:00", "sha_tested": sha})
        made.save(results / ("report.json" if sha == "b" else f"archive/{day}/report.json"))
    for name in ("old", "damaged"):
        (results / "archive" / name).mkdir()
    shutil.copy(ROOT / "tests/stored/format1/results/report.json", results / "archive/old")
    (results / "archive/damaged/report.json").write_text("{")

    history = json.loads(seatrial("history", "--json"))
    old, *rest = history["validations"]
    assert (old["recipe"], old["report"]) == ("toy", "archive/old/report.json")
    assert [(each["sha"][0], each["date"][:10]) for each in rest] == [
        ("a", "2099-01-01"),
        ("b", "2099-01-03"),
    ]
    (trend,) = (each for each in history["trends"] if each["recipe"] == "reference")
    figures = [(each["step_seconds"], each["final_loss"], each["peak_memory"]) for each in trend["points"]]
    assert figures == [(1, 1, 40 * GIB), (1.5, 1 / 1.5, 40 * GIB)]
    assert "damaged" in history["unreadable"][0]
    assert "+50.0% since the first" in seatrial("history")
    page = (results / "history.html").read_text()
    assert "b" * 12 in page and "bbbbbbb (2099-01-03)\nE1-8gpu: 1.5" in page and "<script" not in page
