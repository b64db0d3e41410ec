"""Real logs of the reference trainer: two CPU ranks under torch 2.13, with paths and the host name replaced.

`killed_on_other_node` and `stopped` had a torchrun for each rank. The sacct rows hold the real exit codes.
"""

from pathlib import Path

import pytest

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.accounting import read_accounting
from seatrial.diagnosis.job import judge_chain
from tests.diagnosis.jobs import followed

CAPTURED = Path(__file__).with_name("captured")
CASES = [
    ("healthy", None, 5, None),
    ("stopped", None, 4, None),
    ("crash", "exception", 2, 1),
    ("nan", "nonfinite_loss", 5, None),
    ("oom", "host_oom", 2, 1),
    ("killed_on_other_node", "host_oom", 2, 1),
    ("bad_override", "config_error", 0, 0),
    ("unknown_experiment", "config_error", 0, 0),
    ("bad_shape", "config_error", 0, 0),
    ("broken_video", "video_decode", 0, 0),
    ("no_clips", "dataset_error", 0, 0),
    ("empty_hub_cache", "hf_offline", 0, 0),
    ("cut_checkpoint", "checkpoint_corrupt", 0, 1),
    ("no_cuda", "no_gpu", 0, 0),
]


@pytest.mark.parametrize(("name", "cause", "iters", "rank"), CASES)
def test_real_failure_gets_its_cause(name, cause, iters, rank):
    files = [CAPTURED / name / file for file in ("job.out", "job.err", "sacct.txt")]
    format = LogFormat(rank=r"Rank (?P<rank>\d+) of (?P<world>\d+) on node (?P<node>\S+)")
    result, _ = judge_chain(
        [(*files[:2], read_accounting(files[2]))], format=format, min_iters=3, foreign=True
    )
    assert (result.cause, result.iters, result.rank) == (cause, iters, rank)
    assert bool(followed(err=files[1].read_text()).crash()) == (name not in ("healthy", "nan"))
