"""The labelled sample logs, which lie beside the repository and are no part of it."""

import json
from pathlib import Path

import pytest

from seatrial.config.logs import LogFormat
from seatrial.judge.job import judge_job

CASES = sorted((Path(__file__).parents[3] / "shared" / "logs").glob("case-*"))


@pytest.mark.skipif(not CASES, reason="../shared/logs is absent")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_sample_gets_its_label(case):
    expected = json.loads((case / "expected.json").read_text())
    files = (case / "job.out", case / "job.err", case / "sacct.txt")
    judgement, _ = judge_job(*files, format=LogFormat(), min_iters=expected["min_iters"], foreign=True)
    assert judgement.model_dump(include=set(expected)) == expected
    assert bool(judgement.evidence) == bool(judgement.remedy) == (expected["verdict"] == "FAIL")
