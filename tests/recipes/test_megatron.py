import pytest

from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.plan.command import Derived
from seatrial.plan.matrix import load_plan
from seatrial.plan.preparing import preparing_command
from tests.recipes.test_commands import commands, plan_of
from tests.support.project import ROOT


def test_the_ready_config_compares_each_split_with_one_gpu():
    plan = load_plan(Sources(files=[ROOT / "config/examples/megatron.yaml"], with_default_file=False))
    splits = [(run.shape.dp, run.shape.tp, run.shape.pp) for run in plan.runs if run.shape.gpus == 2]
    assert (len(plan.runs), splits) == (6, [(2, 1, 1), (1, 2, 1), (1, 1, 2)])


def test_a_longer_run_keeps_its_schedule_and_its_order_of_data():
    short, long = (commands(plan_of("megatron", gpus=2, floors=floor))["dp-2gpu"] for floor in (50, 80))
    assert {each.partition("=")[0] for each in set(long.overrides) - set(short.overrides)} <= {
        "exit-interval",
        "save-interval",
    }


def test_only_stages_and_experts_need_a_seed_checkpoint():
    plan = plan_of("megatron", gpus=2)
    assert [run.experiment for run in plan.runs if preparing_command(plan, run, Derived())] == ["pp", "ep"]


def test_a_batch_that_the_ranks_do_not_divide_is_refused():
    with pytest.raises(InputError, match="do not divide global-batch-size 6"):
        plan_of("megatron", gpus=2, overrides=["--global-batch-size 6"])
