"""report.html in a real browser."""

import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from seatrial.config.outputs import Tolerances
from seatrial.datasets.record import AuditSummary, DatasetRecord
from seatrial.report.comparison import side_by_side
from seatrial.report.write import write_report
from seatrial.runs.report import Provenance, Shortfall
from tests.report.reports import (
    DETAILS,
    HOSTILE,
    NO_TIME,
    SHA,
    checks,
    failed,
    matrix,
    not_run,
    report,
    run,
    with_steps,
)

OFFLINE_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PHONE, A4 = {"width": 360, "height": 740}, {"width": 703, "height": 1032}
TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    assert chromium, "CI needs chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True, viewport=PHONE, java_script_enabled=False) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Eighteen runs on GPUs: one of 100,000 steps, one failed and one not run."""
    results = tmp_path_factory.mktemp("large")
    runs = matrix(results, experiments=3, steps=50).runs
    runs[0] = with_steps(results, runs[0], [2 + step % 7 / 10 for step in range(100_000)])
    runs[13] = failed("E2", 128, HOSTILE + "x" * 5000, checks=checks(data=("fail", HOSTILE)))
    runs[13] = runs[13].model_copy(update={"summary": "It ran out of memory."})
    runs[16] = not_run("E2", 256)
    write_report(report(*runs), results)
    return results / "report.html"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    results = tmp_path_factory.mktemp("small")
    dataset = DatasetRecord(digest="d", clips=3, audit=AuditSummary(summary="One clip is black."))
    provenance = Provenance(
        seatrial="1",
        dataset=dataset,
        departures=["lr=<b>2"],
        not_exercised=["train.sh"],
        settings={"a": HOSTILE},
    )
    on_cpu = with_steps(results, run(gpus=1, device="CPU", gpu_model=None, title=HOSTILE), [2.0, 1.5])
    shortfalls = [Shortfall(id="cpu", text="trained on the CPU")]
    write_report(report(on_cpu, shortfalls=shortfalls, provenance=provenance), results)
    return results / "report.html"


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """The second of two validations, which has the first as its baseline."""
    results = tmp_path_factory.mktemp("compared")
    old = report(run(loss_curve={1: 2, 2: 1}, folder="a"), run("E2"), sha="a" * 40, sha_tested="a", ref="v1")
    old.save(results / "archive/1/report.json")
    packages = Provenance(seatrial="1", packages={"torch": HOSTILE})
    new = report(run(loss_curve={1: 2, 2: 1.5}, step_seconds=3), run("E2"), provenance=packages)
    both = side_by_side(old, new, (HOSTILE, "v2"), Tolerances(), None)
    write_report(new.model_copy(update={"comparison": both}), results)
    return results / "report.html"


def test_the_baseline_is_beside_the_release_and_the_history_is_a_link_away(page, compared):
    page.goto(compared.as_uri())
    page.click("nav >> text=Baseline")
    changed = page.locator("details.note")
    assert changed.locator("summary").inner_text() == "E1-8gpu PASS in both; beyond tolerance"
    assert "(+50.0%; tolerance 5%)" in changed.inner_text()
    assert (changed.locator(".line").count(), page.locator("script").count()) == (2, 0)
    assert "torch: none -> =1+1" in page.inner_text("body")
    assert not page.evaluate(TOO_WIDE)

    page.click("text=history.html")
    assert page.locator(".history td:nth-child(3)").all_inner_texts() == [SHA[:12], "aaaaaaaaaaaa (v1)"]
    hints = page.locator(".strips").first.locator("i").evaluate_all("all => all.map(e => e.dataset.values)")
    assert hints == ["commit: aaaaaaa (2026-01-02)\nE1-8gpu: 1", "commit: 0123456 (2026-01-02)\nE1-8gpu: 3"]
    assert not page.evaluate(TOO_WIDE)


def test_the_page_is_one_small_file_that_asks_for_nothing(page, large):
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(large.as_uri())
    assert (requests, messages) == ([large.as_uri()], [])
    assert page.locator("script").count() == 0
    assert large.stat().st_size < 1_000_000


def test_the_verdict_comes_first_and_the_matrix_has_every_run_with_failures_on_top(page, large):
    page.goto(large.as_uri())
    assert page.inner_text("body").split("\n")[0] == "FAIL"
    assert page.text_content("h1 a") == "(not measured: resume in 2 of 18 runs)"
    assert "grade" not in page.inner_text("header")
    assert page.locator(".cell b").all_inner_texts() == ["PASS"] * 4 + ["FAIL", "NOT RUN"] + ["PASS"] * 12
    assert page.locator("section").evaluate_all("all => all.map(e => e.id)") == ["E2", "E1", "E3"]


def test_a_failed_cell_leads_to_its_evidence_as_text(page, large):
    page.goto(large.as_uri())
    page.click(".cell.FAIL")
    assert '</pre><script>alert("&")</script>' in page.inner_text("article:target > pre")
    assert "data FAIL\n=1+1 ``` </pre><script>" in page.inner_text("article:target .checks")


def test_a_passed_cell_leads_to_each_check_of_its_run_and_no_link_leads_nowhere(page, large):
    page.goto(large.as_uri())
    page.click(".cell[href='#E3-256gpu']")
    said = page.inner_text(":target .checks")
    assert f"resume not measured\n{NO_TIME}" in said
    assert all(f"{name} pass\n{text}" in said for name, text in DETAILS.items() if name != "resume")
    assert page.locator(":target summary").bounding_box()["y"] < PHONE["height"] / 2
    links = page.locator("a[href^='#']")
    assert links.evaluate_all("all => all.filter(a => !document.getElementById(a.hash.slice(1))).length") == 0


def test_hovering_shows_the_values_of_a_plot_and_of_a_cell(page, large):
    page.goto(large.as_uri())
    strip = page.locator("#E3 figure").nth(1).locator(".strips i").first
    tip = "strip => getComputedStyle(strip, '::after').content"
    assert strip.evaluate(tip) == "none"
    strip.hover()
    assert "256 GPUs: 1.256" in strip.evaluate(tip)
    assert not page.evaluate(TOO_WIDE)
    assert "Step (s): 1.26\n" in page.get_attribute(".cell[href='#E3-256gpu']", "title")


def test_the_page_and_its_plots_follow_a_dark_scheme(page, large):
    def brightness(selector, part):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    page.goto(large.as_uri())
    assert brightness("svg text", "fill") < 128 < brightness("body", "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert brightness("svg text", "fill") > 128 > brightness("body", "backgroundColor")


def test_an_experiment_has_its_plots_with_legends_and_its_figures(page, large):
    page.goto(large.as_uri())
    loss, seconds, scaling, utilisation, memory = page.locator("#E1 figure").all_text_contents()
    assert all("256 GPUs" in plot for plot in (loss, seconds, utilisation, memory))
    assert "linear" in scaling
    assert "capacity 80.0 GiB" in memory
    assert "61.0 of 80.0 GiB" in page.inner_text("#E1 table")
    assert "First-step losses are not comparable" in page.inner_text("#E1")


@pytest.mark.parametrize(("media", "size"), [("screen", PHONE), ("print", A4)])
def test_nothing_runs_off_a_phone_or_the_paper(page, large, media, size):
    page.set_viewport_size(size)
    page.emulate_media(media=media)
    page.goto(large.as_uri())
    assert not page.evaluate(TOO_WIDE)
    assert min(plot.bounding_box()["width"] for plot in page.locator("svg").all()) > 200
    assert page.locator(".wide").evaluate("matrix => matrix.scrollWidth <= matrix.clientWidth")
    if media == "print":
        assert page.locator(".wide, table").evaluate_all(
            "all => all.every(e => e.scrollWidth <= e.clientWidth)"
        )


def test_a_cpu_pass_says_on_the_first_screen_that_it_is_not_release_grade(page, small):
    page.goto(small.as_uri())
    assert page.inner_text("h1") == "PASS CPU"
    warning = page.locator("header + p")
    assert warning.inner_text() == "Not release grade: trained on the CPU."
    assert warning.bounding_box()["y"] < PHONE["height"] / 2
    assert page.locator("figcaption").all_inner_texts() == ["Loss", "Step time, without the first step"]


def test_provenance_has_the_audit_the_departures_and_the_scripts_not_exercised(page, small):
    page.goto(small.as_uri())
    for text in ("One clip is black.", "defaults\nlr=<b>2", "not exercised\ntrain.sh"):
        assert text in page.inner_text("body")
    assert page.locator("script").count() == 0
