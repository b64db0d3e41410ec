import csv
import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
import xmlschema
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from seatrial.datasets.record import AuditSummary, DatasetRecord
from seatrial.report.block import blocks
from seatrial.report.junit import junit_text
from seatrial.report.markdown import markdown_text
from seatrial.report.spreadsheet import csv_text
from seatrial.runs.report import Provenance, Shortfall
from tests.report.reports import HOSTILE, SHA, SHAPES, checks, failed, not_run, report, run

JUNIT = xmlschema.XMLSchema(Path(__file__).with_name("junit.xsd"))
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MIXED = report(run(), failed("E2", job_id="4712", iters=3, fsdp=4, cp=2), not_run())
PULL_REQUEST_LIMIT = 65_536


def any_text(test):
    text = st.lists(st.sampled_from(["`", "```", "~~~", "\n", "\r", " ", "=", "<b>"]) | st.text(max_size=4))
    return settings(derandomize=True, deadline=None, max_examples=60)(
        given(text=text.map("".join))(example(text=HOSTILE)(test))
    )


def saying(text):
    provenance = Provenance(seatrial="0.1.0", departures=[text], assets={text: text})
    said = checks(loss=("pass", text), data=("fail", text), resume=("not_measured", text))
    runs = [failed(text=text, node=text, job_id=text, checks=said), run("E2", notes=[text], gpu_model=text)]
    return report(*runs, notes=[text], provenance=provenance)


def rows_of(made):
    return list(csv.DictReader(io.StringIO(csv_text(made))))


def test_the_block_has_its_seven_lines_for_each_shape():
    first, second = blocks(MIXED).split("\n\n")
    assert first.splitlines() == [
        f"SHA tested:  {SHA} (clean)",
        "GPUs:        1 x 8  (E1: FSDP=8, CP=1; E2: FSDP=4, CP=2)",
        "Job IDs:     E1=4711, E2=4712",
        "Iters:       E1=10, E2=3",
        "Verdict:     E1 PASS, E2 FAIL",
        "Loss range:  E1=1.0000..2.0000, E2=1.0000..2.0000",
        "Notes:       E2: cuda_oom: CUDA out of memory.",
    ]
    assert "GPUs:        2 x 8  (FSDP=8, CP=1)\n" in second
    assert "Verdict:     E1 NOT_RUN\n" in second


def test_markdown_opens_with_the_verdict_then_the_blocks_and_the_failures():
    texts = [token.content for token in MARKDOWN.parse(markdown_text(MIXED)) if token.content]
    assert texts[:2] == ["Verdict: FAIL", "1 of 3 runs passed, 1 failed, 1 did not run."]
    assert "\n".join(texts[2:4]) == blocks(MIXED) + "\n"
    assert texts[4:6] == ["Failures", "E2-8gpu: cuda_oom"]
    assert texts[6].endswith("Where: rank 0\n\nCUDA out of memory.\n")


def test_markdown_gives_the_grade_the_audit_and_how_the_release_was_departed_from():
    dataset = DatasetRecord(digest="d", clips=3, audit=AuditSummary(summary="One clip is black."))
    provenance = Provenance(seatrial="1", dataset=dataset, departures=["lr=2"], not_exercised=["train.sh"])
    shortfalls = [Shortfall(id="dryrun", text="a dry run")]
    text = markdown_text(report(run(), provenance=provenance, shortfalls=shortfalls))
    assert "1 of 1 run passed. Not release grade: a dry run." in text
    assert "Dataset audit: One clip is black." in text
    assert "## Departures from the release's defaults\n\n```\nlr=2\n" in text
    assert "## Launch scripts not exercised\n\n```\ntrain.sh\n" in text


@any_text
def test_no_text_changes_the_structure_of_the_markdown(text):
    def structure(words):
        return [
            (t.type, t.type == "inline" and t.content) for t in MARKDOWN.parse(markdown_text(saying(words)))
        ]

    assert structure(text) == structure("harmless")


def test_a_name_is_not_markup():
    page = MARKDOWN.render(markdown_text(report(failed("_a_|<b>"))))
    assert "<td>_a_|&lt;b&gt;-8gpu</td>" in page


@pytest.mark.parametrize(("experiments", "shapes"), [(30, SHAPES), (3, range(8, 488, 8)), (1, range(1, 181))])
def test_markdown_of_180_wordy_failures_fits_a_pull_request_with_every_verdict(experiments, shapes):
    runs = [failed(f"E{n}", gpus, f"{n} é`" * 2000) for gpus in shapes for n in range(experiments)]
    text = markdown_text(report(*runs))
    assert len(text.encode()) < PULL_REQUEST_LIMIT
    assert sum(line.count("FAIL") for line in text.splitlines() if line.startswith("Verdict:")) == 180
    assert "<h2>Verdict: FAIL</h2>" in MARKDOWN.render(text)
    assert "<p><em>Shortened to fit" in MARKDOWN.render(text)


def test_csv_holds_the_facts_of_the_block():
    _, second, third = rows_of(MIXED)
    expected = {"sha": SHA, "dirty": "False", "nodes": "1", "gpus_per_node": "8", "fsdp": "4", "cp": "2"}
    expected |= {"job_id": "4712", "iters": "3", "verdict": "FAIL", "loss_min": "1.0", "loss_max": "2.0"}
    assert expected.items() <= second.items()
    assert second["notes"] == "E2: cuda_oom: CUDA out of memory."
    assert (third["verdict"], third["job_id"], third["loss_min"]) == ("NOT_RUN", "", "")


@any_text
def test_no_text_is_a_formula_or_another_row(text):
    rows = rows_of(saying(text))
    assert len(rows) == len(csv_text(saying(text)).splitlines()) - 1 == 2
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row.values())


def test_a_negative_loss_stays_a_number():
    assert rows_of(report(run(loss_min=-0.5)))[0]["loss_min"] == "-0.5"


def test_junit_is_valid_and_a_run_that_did_not_run_is_not_green():
    JUNIT.validate(junit_text(MIXED))
    root = ElementTree.fromstring(junit_text(MIXED))
    cases = {case.get("name"): [(c.tag, c.get("type")) for c in case] for case in root.iter("testcase")}
    assert cases == {"E1-8gpu": [], "E2-8gpu": [("failure", "cuda_oom")], "E1-16gpu": [("error", "NOT_RUN")]}
    counts = [[suite.get(name) for name in ("tests", "failures", "errors")] for suite in root]
    assert counts == [["2", "1", "0"], ["1", "0", "1"]]


@any_text
def test_junit_is_valid_whatever_the_logs_say(text):
    JUNIT.validate(junit_text(saying(text)))


def test_junit_keeps_markup_as_text():
    failure = ElementTree.fromstring(junit_text(saying(HOSTILE))).find(".//failure")
    assert '</pre><script>alert("&")</script> ]]>' in failure.text
