"""The checks of each run, in the formats that are text."""

from xml.etree import ElementTree

from seatrial.report.block import blocks, terminal_summary
from seatrial.report.junit import junit_text
from seatrial.report.markdown import LIMIT, markdown_text
from tests.report.reports import DETAILS, NO_TIME, SHAPES, SUMMED, checks, failed, not_run, report, run
from tests.report.test_formats import JUNIT, MARKDOWN

LACKING = ("not_measured", NO_TIME)
CHECKED = report(
    run(checks=checks(resume=LACKING, data=LACKING, memory=("note", "It may grow."))),
    failed(
        "E2",
        text=SUMMED,
        cause="gradient_mismatch",
        checks=checks(gradients=("fail", SUMMED), resume=LACKING),
    ),
)
VERDICT = "FAIL (not measured: resume; data in 1 of 2 runs)"


def test_the_verdicts_line_names_the_unmeasured_checks_and_is_bare_without_any():
    assert terminal_summary(CHECKED) == f"{blocks(CHECKED)}\n\nOverall: {VERDICT}"
    assert markdown_text(CHECKED).startswith(f"## Verdict: {VERDICT}\n")
    assert terminal_summary(report(run(checks=checks()))).endswith("\nOverall: PASS")


def test_markdown_has_each_check_of_each_run_with_its_numbers():
    text = markdown_text(CHECKED)
    assert (
        "| Run | checkpoint | updates | replicas | data | gradients | resume | loss | memory |\n"
        "| --- | --- | --- | --- | --- | --- | --- | --- | --- |\n"
        "| E2-8gpu | pass | pass | pass | pass | FAIL | not measured | pass | pass |\n"
        "| E1-8gpu | pass | pass | pass | not measured | pass | not measured | pass | note |\n"
    ) in text
    assert f"```\ngradients, FAIL, in E2-8gpu: {SUMMED}\nmemory, note, in E1-8gpu: It may grow.\n" in text
    assert f"resume, not measured, in E1-8gpu, E2-8gpu: {NO_TIME}" in text
    assert all(f"{name}: {detail}" in text for name, detail in DETAILS.items() if name != "resume")


def test_markdown_of_180_runs_keeps_every_status_and_the_provenance():
    wordy = dict.fromkeys([*DETAILS, "baseline", "canary"], ("pass", "word " * 60))
    runs = [
        run(f"E{n}", gpus, checks=checks(**wordy | {"resume": LACKING})) for gpus in SHAPES for n in range(30)
    ]
    text = markdown_text(report(*runs))
    assert len(text.encode()) <= LIMIT
    page = MARKDOWN.render(text)
    assert (page.count("<td>pass</td>"), page.count("<td>not measured</td>")) == (1620, 180)
    assert "<h2>Provenance</h2>" in page


def test_markdown_of_180_wordy_failed_checks_still_fits_with_its_provenance():
    runs = [
        failed(
            f"E{n}", gpus, f"{n} é" * 900, checks=checks(**dict.fromkeys(DETAILS, ("fail", f"{n} é" * 900)))
        )
        for gpus in SHAPES
        for n in range(30)
    ]
    text = markdown_text(report(*runs))
    assert len(text.encode()) <= LIMIT
    assert all(words in MARKDOWN.render(text) for words in ("<td>FAIL</td>", "<h2>Provenance</h2>"))


def test_junit_has_a_case_for_each_check_in_suites_after_those_of_the_runs():
    made = report(*CHECKED.runs, not_run())
    JUNIT.validate(junit_text(made))
    root = ElementTree.fromstring(junit_text(made))
    counts = [
        [suite.get(name) for name in ("name", "tests", "failures", "errors", "skipped")] for suite in root
    ]
    assert counts == [
        ["8gpu", "2", "1", "0", "0"],
        ["16gpu", "1", "0", "1", "0"],
        ["8gpu-checks", "16", "1", "0", "3"],
    ]
    cases = {case.get("name"): [(part.tag, part.text) for part in case] for case in root[2].iter("testcase")}
    assert cases["E2-8gpu gradients"] == [("failure", SUMMED)]
    assert (cases["E1-8gpu resume"], cases["E1-8gpu memory"]) == ([("skipped", NO_TIME)], [])
    assert "E1-8gpu memory, note: It may grow." in root[2].findtext("system-out")
