"""torchtitan's own package on CPU ranks, through the shipped recipe."""

import json
import math
import random

import pytest

from seatrial.plan.overrides import values_of
from tests.recipes.checkouts import check_out
from tests.recipes.test_commands import commands, plan_of
from tests.support.project import Project, commit_all

WORDS = [f"w{number}" for number in range(60)]
CONFIG = {
    "options": {"config": "tiny.toml", "module": "train_on_cpu"},
    "overrides": ["training.local_batch_size=4"],
    "gpus": [1, 2],
    "device": "cpu",
}


def write_text_and_tokenizer(release):
    draws = random.Random(0)
    passages = [" ".join(draws.choices(WORDS, k=draws.randint(5, 30))) for _ in range(400)]
    vocabulary = {word: number for number, word in enumerate(["<s>", "</s>", "?", *WORDS])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    files = {
        "passages/data.json": "\n".join(json.dumps({"text": passage}) for passage in passages),
        "tokenizer/tokenizer.json": json.dumps(
            {"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
        ),
        "tokenizer/tokenizer_config.json": json.dumps({"bos_token": "<s>", "eos_token": "</s>"}),
    }
    for name, text in files.items():
        (release / name).parent.mkdir(exist_ok=True)
        (release / name).write_text(text)
    commit_all(release)


@pytest.mark.parametrize("gpus", [1, 2, 4, 6, 8, 256])
def test_each_experiment_gives_torchtitan_degrees_that_use_every_gpu(gpus):
    for name, command in commands(plan_of("torchtitan", gpus=gpus)).items():
        degrees = {key: int(text) for key, text in values_of(command.overrides).items() if "_degree" in key}
        experts = degrees.pop("parallelism.expert_parallel_degree")
        assert math.prod(degrees.values()) == gpus, name
        assert degrees["parallelism.data_parallel_shard_degree"] % experts == 0, name


@pytest.mark.slow
def test_fsdp_passes_with_every_check_measured_from_one_seed_checkpoint(tmp_path):
    project = check_out(Project.with_torch(tmp_path / "work"), "torchtitan")
    write_text_and_tokenizer(project.release)
    project.configure(**CONFIG, experiments="fsdp", twins={"recomputation": "off"}).validate()

    assert project.verdicts() == {"fsdp-1gpu": "PASS", "fsdp-2gpu": "PASS"}
    checks = {name: {check["name"]: check for check in run["checks"]} for name, run in project.runs().items()}
    unmeasured = [c for run in checks.values() for c in run.values() if c["status"] == "not_measured"]
    assert [check["detail"] for check in unmeasured if check["applies"]] == []
    assert (checks["fsdp-1gpu"]["twins"]["status"], checks["fsdp-2gpu"]["gradients"]["status"]) == (
        "pass",
    ) * 2
    assert [path.parts[-4] for path in project.results.glob("runs/*/001/prepare/once")] == ["fsdp-1gpu"]
    assert "Traceback" not in (project.attempt("fsdp-2gpu") / "job.err").read_text()
