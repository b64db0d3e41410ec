"""With `share_gpu`, the ranks of torchrun and the actors of Ray all get the same GPU."""

import json
import subprocess
import sys

import pytest

from seatrial.errors import InputError
from seatrial.job.node.task import Task
from seatrial.plan.matrix import make_plan
from seatrial.probe import HOOK
from seatrial.runs.spec import Spec
from tests.recipes.test_commands import plan_of


def variables_of_a_process(**variables):
    done = subprocess.run(
        [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"],
        env={"PYTHONPATH": str(HOOK), "SEATRIAL_SHARE_GPU": "1"} | variables,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout)


def test_ray_is_offered_the_held_gpu_once_for_each_rank(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    (run,) = plan_of("unirl", gpus=4, share_gpu=True, device="gpu").runs

    def offered(share_gpu):
        return Task(Spec.model_construct(run=run, share_gpu=share_gpu), 0, "node", "1").gpus_for_services()

    assert offered(True) == {"CUDA_VISIBLE_DEVICES": "5,5,5,5"}
    assert offered(False) == {}


def test_a_driver_that_picks_its_own_gpus_is_refused():
    plan = plan_of("unirl", gpus=4, share_gpu=True, device="gpu")
    launch = plan.recipe.launch.model_copy(update={"services": type(plan.recipe.launch.services)()})
    with pytest.raises(InputError, match="ranks that a launcher or Ray starts"):
        make_plan(plan.settings, plan.recipe.model_copy(update={"launch": launch}))


def test_each_process_is_a_host_of_its_own_to_nccl_even_before_it_has_a_rank():
    rank = variables_of_a_process(RANK="1", LOCAL_RANK="1")
    actor, other_actor = variables_of_a_process(), variables_of_a_process()
    assert len({each["NCCL_HOSTID"] for each in (rank, actor, other_actor)}) == 3
    assert rank["LOCAL_RANK"] == "0" and "LOCAL_RANK" not in actor
