"""Every line of a large log is read, in bounded memory."""

import random

import pytest

from seatrial.config.logs import LogFormat
from seatrial.diagnosis import series
from seatrial.logs import blocks
from tests.diagnosis.jobs import (
    COMPLETED,
    OOM,
    SIGNAL,
    TIMEOUT,
    explain,
    judge,
    judge_all,
    notice,
    steps,
    traceback,
    uncaught,
)


@pytest.fixture(autouse=True)
def small_logs_are_large(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 4096)
    monkeypatch.setattr(series, "MOST_STEPS", 100)


def many_steps(odd_loss):
    return "".join(f"step {n} loss {odd_loss if n == 1234 else 0.5}\n" for n in range(1, 2001))


@pytest.mark.parametrize("odd_loss", [0.125, 9.0])
def test_the_loss_range_is_exact_although_the_curve_is_thinned(odd_loss):
    found, (judged, curve) = explain(many_steps(odd_loss)), judge_all((many_steps(odd_loss), "", COMPLETED))
    expected = (2000, min(odd_loss, 0.5), max(odd_loss, 0.5))
    assert (found.iters, found.loss_min, found.loss_max) == expected
    assert (judged.iters, judged.loss_min, judged.loss_max) == expected
    kept = curve.columns()["step"]
    assert (kept[0], kept[-1]) == (1, 2000)
    assert 50 <= len(kept) <= 100
    assert 10 <= sum(step <= 1000 for step in kept) <= len(kept) - 10


@pytest.mark.parametrize("loss", ["nan", "None", "∞", "0.0"])
def test_one_bad_loss_among_many_is_seen(loss):
    format = LogFormat(steps=r"step (?P<step>\d+) loss (?P<loss>\S+)", zero_loss_fails=True)
    assert "iteration 1234" in judge(many_steps(loss), format=format).summary


def test_one_real_traceback_among_many_excused_ones_is_seen():
    flood = traceback(SIGNAL) * 100
    assert judge(err=notice() + flood * 2, sacct=TIMEOUT).verdict == "PASS"
    assert judge(err=notice() + flood + traceback("KeyError: 1") + flood, sacct=TIMEOUT).verdict == "FAIL"


@pytest.mark.parametrize("make", [traceback, uncaught])
def test_a_very_long_traceback_is_read_to_its_exception(make):
    frames = '  File "/src/net.py", line 7, in forward\n    go()\n' * 3000
    found = explain(steps() + make(frames + "ValueError: too deep"))
    assert found.summary == "The trainer failed: ValueError: too deep, at /src/net.py:7 in forward."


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
