"""The ranks' pieces of a weight, a gradient or a moment add up to the tensor, under its own name."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TRAINERS = Path(__file__).with_name("test_pieces_trainers")
LAYOUTS = """ddp replicate hsdp kept_unsharded sequence_parallel fsdp_and_tensor_parallel flat original
    subclass"""


def test_pieces_add_up_to_the_whole_in_every_layout(warm_torch, tmp_path):
    job = {"folder": str(tmp_path), "world": 4, "argv": [str(TRAINERS / "layouts.py"), *LAYOUTS.split()]}
    print(json.dumps(job), file=warm_torch.stdin)
    assert json.loads(warm_torch.stdout.readline()) == [0] * 4, (tmp_path / "job.err").read_text()[-3000:]
