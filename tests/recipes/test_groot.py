"""The groot recipe, unchanged, on a stand-in with GR00T's flags and Transformers 4's Trainer."""

from pathlib import Path

import pytest

from tests.recipes.checkouts import check_out, contents, lock
from tests.support.project import Project


@pytest.mark.slow
def test_episodes_reach_shared_memory_transcoded_and_a_run_resumes(tmp_path, hub):
    for repo in ("nvidia/GR00T-N1.7-3B", "nvidia/Cosmos-Reason2-2B"):
        hub.put(repo, {"config.json": b"{}"})
    project = check_out(Project.with_torch(tmp_path / "work", HF_ENDPOINT=hub.url), "groot")
    lock(
        project,
        project.release,
        needs=["torch==2.13.0", "transformers==4.57.3", "accelerate", "pyarrow", "tyro"],
    )
    dataset = {"generate": {"clips": 3, "size": "64x64"}, "node_local": "/dev/shm"}
    before = contents(project.release)

    project.configure(device="cpu", floors=25, dataset=dataset).validate()

    (run,) = project.report()["runs"]
    assert (run["verdict"], run["iters"]) == ("PASS", 30), run["summary"]
    log = (project.attempt("finetune-1gpu") / "job.out").read_text()
    copy = Path(log.partition("Reading h264 from ")[2].split()[0])
    assert copy.is_relative_to("/dev/shm") and not copy.exists()

    project.seatrial("retry", "--experiment", "finetune", "--gpus", 1, "--extend")
    (run,) = project.report()["runs"]
    assert (run["verdict"], run["iters"]) == ("PASS", 40), run["summary"]
    assert contents(project.release) == before
