"""Real trainers as single ranks of a faked world. `scripts/benchmark rehearsal` has more of them."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.at_scale.cases import FAULTS, HEALTHY, Case
from tests.support.at_scale.stage import HERE, warm_stage
from tests.support.caches import share_bytecode
from tests.support.project import Project

pytestmark = pytest.mark.slow

NEEDS_REAL_PEERS = (
    *("sizes_by_a_sum", "inverts_what_it_gathers"),
    *("sums_the_ranks", "asks_a_helper", "calls_the_roll", "counts_the_hosts", "counts_the_samples"),
    *("passes_a_token", "merges_files", "counts_files", "wants_an_empty_folder", "builds_a_cache"),
    *(
        "pads_to_the_longest",
        "stops_together",
        "joins",
        "guards_the_loss",
        "saves_its_best",
        "saves_and_loads",
    ),
)


def with_torch_alone(cases):
    return [case for case in cases if case.trainer not in ("huggingface", "reference")]


@pytest.fixture(scope="module")
def stage(tmp_path_factory, frameworks_python):
    with warm_stage(frameworks_python, tmp_path_factory.mktemp("home")) as warm:
        yield warm


@pytest.mark.parametrize("case", with_torch_alone(FAULTS), ids=str)
def test_a_fault_that_shows_only_at_scale_fails(stage, tmp_path, case):
    result = stage.rehearse(case, tmp_path)
    assert (result.outcome, result.cause in case.causes) == ("fails", True), result.line
    assert result.evidence and result.remedy


@pytest.mark.parametrize("case", with_torch_alone(HEALTHY), ids=str)
def test_a_healthy_trainer_is_never_said_to_fail(stage, tmp_path, case):
    result = stage.rehearse(case, tmp_path)
    assert result.outcome == ("unknown" if case.name in NEEDS_REAL_PEERS else "ok"), result.line


def test_a_hang_names_what_each_rank_calls_and_where(stage, tmp_path):
    first, last = stage.rehearse(Case("ddp", "barrier_on_the_first_rank", 16), tmp_path).evidence
    assert "rank 0 calls barrier after 1 optimizer step" in first and first.endswith("in exchange")
    assert last.startswith("rank 15 calls ") and "barrier" not in last and last.endswith("in train")


def test_ddp_communicates_its_gradients_and_the_logged_loss(stage, tmp_path):
    assert stage.rehearse(Case("ddp", "plain", 256), tmp_path).bytes_per_step == 4 * (6928 + 1)


def test_torchrun_becomes_the_rehearsed_rank(tmp_path, frameworks_python):
    torchrun = [
        "{{ python }}",
        "-m",
        "torch.distributed.run",
        "--nnodes={{ nodes }}",
        "--node-rank=<node_rank>",
    ]
    torchrun += [
        "--nproc-per-node={{ gpus_per_node }}",
        "--master-addr=<master_addr>",
        "--master-port=<port>",
    ]
    recipe = {
        "name": "scale",
        "embedded": str(HERE),
        "experiments": {"E1": {"floor": 10}},
        "launch": {"command": [*torchrun, "ddp.py"], "overrides": ["case=plain", "out={{ output_dir }}"]},
        "checkpoints": {"glob": "ckpt_*"},
        "logs": {"steps": r"step (?P<step>\d+) loss (?P<loss>\S+)"},
    }
    project, environment = Project(tmp_path / "work"), Path(frameworks_python).parents[1]
    share_bytecode(project.cache / "bytecode", environment)
    (project.folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    project.configure(recipe="recipe.yaml", gpus=[256], device="cpu", site={"environment": str(environment)})
    output = project.seatrial("rehearse", "--json").output
    (run,) = json.loads(output[output.index("{") :])["runs"]
    assert (run["outcome"], run["detail"]) == ("ok", "Ranks 0 and 255 made 5 steps.")
