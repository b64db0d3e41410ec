"""Floods of lines are skimmed, and hide nothing that decides."""

import random

import pytest

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.wording import SKIMMED
from seatrial.logs import blocks, pace
from tests.diagnosis.jobs import OOM, SIGNAL, TIMEOUT, explain, judge, notice, steps, traceback, uncaught


@pytest.fixture(autouse=True)
def small_logs_are_floods(monkeypatch):
    monkeypatch.setattr(pace, "ALLOWANCE", 300)
    monkeypatch.setattr(pace, "BLOCK", 4096)
    monkeypatch.setattr(blocks, "BLOCK", 4096)


def many_steps(odd_loss="0.5"):
    return "".join(f"step {n} loss {odd_loss if n == 4321 else 0.5}\n" for n in range(1, 8001))


def test_a_flood_of_steps_is_skimmed_to_its_true_end():
    found = explain(many_steps())
    assert (found.cause, found.iters, found.notes) == (None, 8000, [SKIMMED])


@pytest.mark.parametrize("loss", ["nan", "None", "∞", "0.0"])
def test_one_bad_loss_in_a_flood_is_seen(loss):
    format = LogFormat(steps=r"step (?P<step>\d+) loss (?P<loss>\S+)", zero_loss_fails=True)
    assert "iteration 4321" in judge(many_steps(loss), format=format).summary


def test_one_real_traceback_in_a_flood_of_excused_ones_is_seen():
    flood = traceback(SIGNAL) * 500
    assert judge(err=notice() + flood * 2, sacct=TIMEOUT).verdict == "PASS"
    assert judge(err=notice() + flood + traceback("KeyError: 1") + flood, sacct=TIMEOUT).verdict == "FAIL"


def soup(separator):
    words = [
        "out of memory?",
        "Not enough",
        "allocation traceback",
        "undefined",
        "No module",
        "Killed it",
        "x",
    ]
    chance = random.Random(0)
    return separator.join(" ".join(chance.choices(words, k=6)) for _ in range(1500)) + "\n"


@pytest.mark.parametrize("separator", ["\n", " "])
def test_failure_words_neither_fail_a_run_nor_hide_a_failure(separator):
    words = soup(separator)
    assert judge(steps() + words, words).verdict == "PASS"
    assert judge(err=words + uncaught(OOM) + words).cause == "cuda_oom"
    assert explain(words + uncaught(OOM) + words).cause == "cuda_oom"
