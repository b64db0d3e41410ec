import pytest

from seatrial.workflow import webhook
from seatrial.workflow.webhook import payload, post_verdict
from tests.report.reports import NO_TIME, SHA, checks, failed, report, run
from tests.support import chat


@pytest.fixture
def server(tmp_path):
    unmeasured = run("E2", checks=checks(resume=("not_measured", NO_TIME)))
    report(failed(), unmeasured).save(tmp_path / "report.json")
    with chat.webhook() as started:
        yield started


def test_the_verdict_is_posted_once_for_each_report(tmp_path, server, monkeypatch):
    monkeypatch.setenv("SEATRIAL_REPORT_URL", "https://ci.example/7")
    assert post_verdict(tmp_path, server.url) == "webhook: the verdict is posted"
    assert post_verdict(tmp_path, server.url) is None
    (posted,) = server.posts
    assert posted["text"].splitlines() == [
        "Seatrial: FAIL (not measured: resume in 1 of 2 runs)",
        f"reference at {SHA} (clean)",
        "1 of 2 runs passed, 1 failed.",
        "E1-8gpu: cuda_oom: CUDA out of memory.",
        "https://ci.example/7",
    ]
    assert (posted["verdict"], posted["sha"], posted["runs"][0]["cause"]) == ("FAIL", SHA, "cuda_oom")
    assert chat.SECRET not in (tmp_path / "webhook.json").read_text()

    report(run()).save(tmp_path / "report.json")
    post_verdict(tmp_path, server.url)
    assert [post["verdict"] for post in server.posts] == ["FAIL", "PASS"]


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_refused_post_is_a_warning_and_is_tried_again(tmp_path, server, status):
    server.status = status
    assert f"not posted: the webhook answered {status}." in post_verdict(tmp_path, server.url)
    server.status = 200
    assert (post_verdict(tmp_path, server.url), len(server.posts)) == ("webhook: the verdict is posted", 2)


def test_no_failure_gives_the_address_away(tmp_path, server, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.2)
    server.answering.clear()
    said = [post_verdict(tmp_path, address) for address in (server.url, server.url.removeprefix("http://"))]
    with chat.webhook() as gone:
        pass
    said.append(post_verdict(tmp_path, gone.url))
    for line, words in zip(said, ["no answer", "not an http or https", "cannot be reached"], strict=True):
        assert (words in line, chat.SECRET in line) == (True, False), line


def test_many_wordy_failures_fit_one_message_and_mention_nobody():
    text = payload(report(*(failed(f"E{n}", text="<!channel> " + "<&>" * 999) for n in range(180))), None)[
        "text"
    ]
    assert len(text) < 4_000
    assert ("<" in text, "&lt;!channel&gt;" in text, text.endswith("172 more failed.")) == (False, True, True)
