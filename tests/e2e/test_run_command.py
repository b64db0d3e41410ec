"""`seatrial run` and the quiet display, in a log and on a pseudo-terminal."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
import threading
from contextlib import suppress

import pytest

from tests.support import chat
from tests.support.project import ROOT, commit_all, git, until

LOCAL = f"--profile={ROOT / 'workflow/profiles/local'}"


def test_a_failure_exits_1_in_a_few_lines_though_the_webhook_refuses_it(toy):
    results = toy.results.rename(toy.folder / "results {x}")  # Snakemake's form of a wildcard
    toy.configure(experiments="E1", results_dir=results.name)
    toy.add_to_trainer("raise ValueError(os.getenv('SEATRIAL_WEBHOOK_URL'))")
    with chat.webhook() as server:
        server.status, toy.variables["SEATRIAL_WEBHOOK_URL"] = 500, server.url
        said = toy.seatrial("run", code=1).output
    assert [post["verdict"] for post in server.posts] == ["FAIL"]
    assert re.search(r"^E1-1gpu: FAIL.*ValueError: None", said, re.MULTILINE), "the trainer saw the address"
    assert ("\nOverall: FAIL" in said, "the webhook answered 500" in said) == (True, True)
    assert (len(said.splitlines()) < 30, "\x1b" in said, "localrule" in said) == (True, False, False), said
    assert f"Report: {results}/report.html" in said
    assert "1 exception" in (results / "history.html").read_text()
    (full,) = toy.folder.glob(".snakemake/log/*.log")
    assert "localrule train_runs" in full.read_text()


@pytest.mark.slow
def test_a_profiles_ref_stays_text_through_a_retry_and_the_users_own_log_is_left_alone(toy):
    git(toy.release, "tag", "1.1")
    commit_all(toy.configure(experiments="E1").add_to_trainer("raise ValueError('broken')").release)
    git(toy.release, "tag", "1.10")
    for name, text in {
        "site/config.yaml": "cores: 2\nconfig: {Release-Ref: 1.10}",
        "logs/train.log": "mine",
    }.items():
        (toy.folder / name).parent.mkdir(exist_ok=True)
        (toy.folder / name).write_text(text)
    for command in (["run", "--profile=site"], ["retry"]):
        assert toy.seatrial(*command, code=1).trained == ["E1-1gpu"]
        assert (toy.report()["ref"], toy.verdicts()) == ("1.10", {"E1-1gpu": "exception"})
    assert (toy.folder / "logs/train.log").read_text() == "mine"
    assert "E1-1gpu: FAIL" in (toy.folder / "logs/seatrial/train.log").read_text()


@pytest.mark.slow
def test_a_step_that_fails_exits_2_with_its_tools_output_and_its_error_once(toy):
    (toy.release / "requirements.txt").write_text("--no-index\nnosuchpackage\n")
    said = toy.seatrial("run", "stage", code=2).output
    assert said.count("Building the trainer's environment failed") == 1
    assert (said.count("Because nosuchpackage"), "is in logs/environment.out" in said) == (1, True), said


@pytest.mark.slow
def test_a_profile_is_quiet_only_about_the_bookkeeping(toy):
    def said(*arguments, code=0):
        return toy.finish(toy.start("snakemake", LOCAL, *arguments), code).output

    assert "rule train_runs:" in said("-n")
    assert "good condition" in said("--lint")
    assert "No rule to produce nonsense" in said("nonsense", code=1)
    assert "Building DAG" in toy.seatrial("run", "stage", "--verbose").output


@pytest.mark.slow
def test_a_terminal_shows_the_live_table_until_ctrl_c_cancels_the_job(toy, hold):
    toy.configure(experiments="E1", overrides=[f"hold='{hold}'"])
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 12, 36, 0, 0))
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", "seatrial", "run"],
        cwd=toy.folder,
        env=toy.environment() | {"TERM": "xterm"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    os.close(theirs)
    screen = bytearray()

    def read():
        with suppress(OSError):  # how a pseudo-terminal ends
            while data := os.read(ours, 4096):
                screen.extend(data)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        until(lambda: re.search(rb"E1-1gpu +training +1/3", screen))
        os.write(ours, b"\x03")
        assert process.wait() == 130
        reader.join()
    finally:
        process.kill()
        os.close(ours)
    assert b"Stage" not in screen, "36 columns have no room for the stage"
    last = screen.decode().rpartition("\x1b[2K")[2]
    assert last.strip() == "Interrupted. Finished runs are kept, and the same command does the rest."
    assert json.loads((toy.attempt("E1-1gpu") / "run.json").read_text())["outcome"] == "interrupted"
    assert toy.lingering() == []
