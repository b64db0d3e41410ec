"""`logs`, `cancel` and `clean`, beside running jobs."""

import json
import shutil

import pytest

from tests.support.history import commit
from tests.support.project import Project, commit_all, until

pytestmark = pytest.mark.slow


def test_logs_are_followed_and_one_run_or_all_are_cancelled_from_another_shell(toy):
    hold = toy.folder / "hold"
    hold.touch()
    toy.configure(overrides=[f"hold={hold}"], gpus=2)
    validation = toy.begin()
    until(lambda: toy.logged("E1-2gpu", "Iteration 1") and toy.logged("E2-2gpu", "Iteration 1"))
    follower = toy.start("seatrial", "logs", "e1", "--follow")
    until(lambda: "Iteration 1" in follower.log.read_text())
    assert "cancelled job" in toy.seatrial("cancel", "E2-2gpu").output
    hold.unlink()
    toy.finish(validation)
    assert toy.verdicts() == {"E1-2gpu": "PASS", "E2-2gpu": "NOT_RUN"}
    assert "cancelled by `seatrial cancel`" in toy.runs()["E2-2gpu"]["summary"]
    assert toy.finish(follower).output.count("Iteration") == 3
    own = toy.seatrial("logs", "E1-2gpu/1", "--rank", 1).output
    assert "Rank 1 of 2" in own and "Iteration" not in own
    assert "Did you mean 'E1-2gpu'" in toy.seatrial("logs", "E1-3gpu", code=2).output

    hold.touch()
    validation = toy.configure(gpus=[1, 2], max_gpus_at_once=2).start("seatrial", "run")
    until(lambda: toy.logged("E2-1gpu", "Iteration 1"))
    toy.seatrial("cancel")
    toy.finish(validation, code=130)
    assert (toy.lingering(), toy.attempt("E2-2gpu", 2).exists()) == ([], False)
    assert json.loads((toy.attempt("E2-1gpu") / "run.json").read_text())["outcome"] == "interrupted"


def test_clean_removes_what_is_old_and_nothing_that_a_job_or_another_pipeline_needs(toy):
    def stored():
        kinds = ("cache/envs/*/", "cache/releases/*/", "cache/datasets/trees/*.jsonl", "checkpoints/*/iter_*")
        return [len(list(toy.folder.glob(kind))) for kind in kinds]

    old, hold = commit(toy, "Old"), toy.folder / "hold"
    toy.configure(experiments="E1", release_ref=old, overrides=[f"hold={hold}"]).validate()
    other = Project(toy.folder.with_name("other"), **toy.variables)
    places = {
        "cache_dir": str(toy.cache),
        "recipe": str(toy.folder / "toy.yaml"),
        "release_dir": str(toy.release),
    }
    other.configure(**toy.config | places).validate("stage")

    (toy.release / "requirements.txt").write_text("--no-index\ntinydep\n")
    clips = {"audit": False, "generate": {"clips": 2, "size": "64x64", "frames": 4}}
    hold.touch()
    running = toy.configure(release_ref=commit_all(toy.release), dataset=clips).begin()
    until(lambda: toy.logged("E1-1gpu", "Iteration 1", 2))
    (toy.results / "report.json").unlink()
    assert f"the pipeline of {other.results} needs it" in toy.seatrial("clean").output
    assert stored() == [2, 2, 2, 0]

    shutil.rmtree(other.folder)
    evidence = {path for path in toy.results.rglob("*") if path.name.startswith(("job.", "spec", "verdict"))}
    assert "Would remove" in toy.seatrial("clean", "--dry-run").output
    assert stored() == [2, 2, 2, 0]
    toy.seatrial("clean")
    hold.unlink()
    toy.finish(running)
    assert (stored(), toy.verdicts()) == ([1, 1, 1, 1], {"E1-1gpu": "PASS"})
    assert all(path.exists() for path in evidence)
