import json
import subprocess

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.plan.identity import InputDigests, identity_of
from seatrial.plan.matrix import load_plan
from seatrial.plan.templates import hydra_text
from tests.support.project import BIN

INPUTS = InputDigests(release="r", environment="e", assets={"tokenizer": "t"}, dataset="d", container=None)


def planned(**values):
    return load_plan(Sources(values={"experiments": "E1", "device": "gpu", "gpus": 8} | values))


def identity(inputs=INPUTS, **values):
    plan = planned(**values)
    return identity_of(plan, plan.runs[0], inputs)


def test_fsdp_times_cp_may_exceed_the_world():
    shape = planned(gpus=16, fsdp=16, cp=8).runs[0].shape
    assert (shape.nodes, shape.gpus_per_node, shape.fsdp, shape.cp, shape.dp) == (2, 8, 16, 8, 2)


def test_an_override_of_a_shape_key_changes_the_shape():
    assert planned(overrides=["model_parallel.context_parallel_size=2"]).runs[0].shape.dp == 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"gpus": 12, "cp": 8},
            "E1 on 12 GPUs: context_parallel_size 8 does not divide 12. Use 8 or 16 GPUs.",
        ),
        ({"gpus": 8, "fsdp": 16}, "fsdp_shard_size 16 does not divide 8. Use 16 GPUs."),
        ({"gpus": 3, "gpus_per_node": 2}, "whole number of nodes with gpus_per_node 2. Use 2 or 4 GPUs."),
        ({"gpus": 16, "max_gpus_at_once": 8}, "more than `max_gpus_at_once`"),
        ({"overrides": ["++trainer.device=cpu"]}, "Seatrial sets trainer.device itself"),
    ],
)
def test_an_impossible_plan_is_refused_with_a_remedy(values, message):
    with pytest.raises(InputError, match=message):
        planned(**values)


def test_slurm_never_falls_back_to_the_cpu():
    assert planned(device="auto", slurm={"partition": "p"}).device == "gpu"
    assert load_plan(Sources(profile="slurm")).device == "gpu"


@pytest.mark.parametrize(
    "values",
    [
        {"slurm": {"account": "a", "time": 5}},
        {"cache_dir": "/x"},
        {"floors": 99},
        {"wandb": "p"},
        {"retries": 2},
    ],
)
def test_where_and_how_long_are_no_part_of_identity(values):
    assert identity(**values) == identity()


@pytest.mark.parametrize(
    ("values", "part"),
    [
        ({"overrides": ["a=1"]}, "overrides"),
        ({"gpus_per_node": 4}, "shape"),
        ({"device": "cpu"}, "device"),
        ({"gpu_model": "H100"}, "device"),
        ({"tier": "dryrun"}, "tier"),
        ({"site": {"modules": "cuda"}}, "modules"),
        ({"site": {"variables": {"NCCL_DEBUG": "WARN"}}}, "variables"),
        ({"inputs": INPUTS.model_copy(update={"container": "c"})}, "container"),
        ({"inputs": INPUTS.model_copy(update={"assets": {"tokenizer": "u"}})}, "assets"),
    ],
)
def test_what_is_trained_is_part_of_identity(values, part):
    assert part in identity(**values).changes_from(identity())


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("ab/ ,=[]{}$'\"\\é:*#", min_size=1))
def test_any_path_survives_hydra(text):
    value = OverridesParser.create().parse_overrides([f"k={hydra_text(f'/{text}')}"])[0].value()
    assert OmegaConf.create({"k": value}).k == f"/{text}"


def test_the_plan_command_needs_nothing_but_a_recipe(tmp_path):
    def plan(*words):
        return subprocess.run(
            [BIN / "seatrial", "plan", *words], cwd=tmp_path, capture_output=True, text=True
        )

    rows = json.loads(plan("--recipe", "reference", "--gpus", "8,16", "--json").stdout)
    assert [(row["experiment"], row["nodes"], row["dp"]) for row in rows[2:4]] == [("E3", 1, 8), ("E1", 2, 2)]
    assert rows[0]["command"][-len(rows[0]["overrides"]) :] == rows[0]["overrides"]
    assert len(json.loads(plan("--config", "gpus=2,4", "experiments=e1", "--json").stdout)) == 2
    refused = plan("--recipe", "reference", "--gpus", "12")
    assert (refused.returncode, "Use 8 or 16" in refused.stderr, list(tmp_path.iterdir())) == (2, True, [])
