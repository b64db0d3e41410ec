"""What runs after a finished report, counted by the trainer's own journal and the hub's own log."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.hub import Hub
from tests.support.project import Project, commit_all, git

BOTH = ["E1-1gpu", "E2-1gpu"]
ALL_STAGING = {"environment", "assets", "dataset"}
FILES = {"out": "job.out", "err": "job.err", "sacct": "sacct.txt"}
PASSED = dict.fromkeys(BOTH, "PASS")


def run_first(toy):
    first = toy.run()
    assert (first.trained, first.staged, toy.verdicts()) == (BOTH, ALL_STAGING, PASSED), first.output
    return toy


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder as the first `report` leaves it. It moves away, so that no copy can lean on its files."""
    hub = Hub()
    toy = Project.toy(tmp_path_factory.mktemp("finished") / "my work", hub)
    try:
        run_first(toy)
    finally:
        hub.close()
    return toy.folder.rename(toy.folder.with_name("original"))


@pytest.fixture
def done(toy, finished):
    shutil.rmtree(toy.folder)
    subprocess.run(["cp", "-a", finished, toy.folder], check=True)  # copytree would part the hard links
    return toy


def assert_idle(ran):
    assert (ran.trained, ran.staged) == ([], set()), ran.output


def test_nothing_runs_when_only_times_and_places_change(toy, hub):
    done = run_first(toy)  # trained here, since a copy would already have changed places
    hub.downloads.clear()
    again = done.run()
    assert_idle(again)
    assert "Nothing to be done" in again.output
    assert "Verdict:     E1 PASS, E2 PASS" in again.output

    for path in done.folder.rglob("*"):
        if not path.is_symlink():
            os.utime(path)
    assert_idle(done.run("stage", "report"))

    done.cache.rename(done.folder / "other cache")
    assert_idle(done.configure(cache_dir="other cache").run("stage", "report"))

    done.folder = done.folder.rename(done.folder.with_name("moved é"))
    assert_idle(done.run("stage", "report"))

    assert_idle(done.configure(device="cpu", slurm={"account": "a", "partition": "b"}).run())
    assert (done.verdicts(), hub.downloads) == (PASSED, [])
    assert done.configure(slurm=None, gpus=[1, 2]).run().trained == ["E1-2gpu", "E2-2gpu"]
    assert set(done.verdicts().values()) == {"PASS"}


def test_a_wiped_cache_costs_staging_and_never_training(done):
    shutil.rmtree(done.cache)
    (done.results / "report.json").unlink()
    assert_idle(done.run())
    assert done.verdicts() == PASSED

    staged = done.run("stage")
    assert (staged.trained, staged.staged) == ([], ALL_STAGING)
    assert_idle(done.run())

    shutil.rmtree(done.cache)
    wider = done.configure(gpus="1,2").run()
    assert (wider.trained, wider.staged) == (["E1-2gpu", "E2-2gpu"], ALL_STAGING)
    assert set(done.verdicts().values()) == {"PASS"}


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 3)], ids=["deleted", "truncated"])
def test_one_damaged_item_is_repaired_alone(done, hub, harm):
    harm(next(done.cache.glob("huggingface/hub/*/snapshots/*/weights.bin")).resolve())
    assert done.run("stage").staged == {"assets"}
    assert hub.downloads == [("weights.bin", 0)]

    clip = next(done.cache.glob("datasets/trees/*/video/*/*.mp4"))
    whole = clip.read_bytes()
    harm(clip)
    ran = done.run("stage")
    assert (ran.staged, clip.read_bytes()) == ({"dataset"}, whole)
    assert "transcoded 2" not in ran.output

    module = next(done.cache.glob("envs/*/lib/*/site-packages/tinydep.py"))
    untouched = module.with_name("otherdep.py").stat().st_ctime_ns
    harm(module)
    assert done.run("stage").staged == {"environment"}
    assert "SCALE" in module.read_text()
    assert module.with_name("otherdep.py").stat().st_ctime_ns == untouched
    assert_idle(done.run())


def test_an_override_reruns_its_experiment_alone_after_saying_so(done):
    done.configure(overrides={"e2": ["lr=0.2"]})
    for preview in (done.run("-n"), done.seatrial("status")):
        assert "train E2-1gpu: changed: overrides" in preview.output
        assert "train E1" not in preview.output
        assert "At most 1.0 GPU-hours" in preview.output
        assert_idle(preview)
    assert done.run().trained == ["E2-1gpu"]
    assert_idle(done.configure(overrides=None).run())
    assert done.runs()["E2-1gpu"]["attempt"] == 1


def test_a_changed_release_or_clip_trains_again_and_keeps_the_earlier_attempts(done):
    done.configure(experiments="E1")
    with (done.release / "train.py").open("a") as file:
        file.write("# edited\n")
    assert done.run().trained == ["E1-1gpu"]
    assert (
        done.report()["sha_tested"] == f"{git(done.release, 'rev-parse', 'HEAD')} (with uncommitted changes)"
    )

    commit = commit_all(done.release)
    assert done.run().trained == ["E1-1gpu"]
    assert (done.report()["sha"], done.report()["dirty"]) == (commit, False)

    clips = shutil.copytree(next(done.cache.glob("datasets/trees/*/")), done.folder / "clips")
    assert done.configure(dataset={"path": "clips", "audit": False}).run().trained == ["E1-1gpu"]
    first, second, *_ = sorted(clips.glob("video/*/*.mp4"))
    shutil.copyfile(first, second)
    changed = done.run()
    assert (changed.trained, changed.staged) == (["E1-1gpu"], {"dataset"})
    assert [earlier["verdict"] for earlier in done.runs()["E1-1gpu"]["earlier"]] == ["PASS"] * 4


def test_a_floor_or_a_pattern_only_judges_again(done):
    assert_idle(done.configure(floors={"E1": 6}).run())
    short = done.runs()["E1-1gpu"]
    assert (short["cause"], short["iters"]) == ("too_few_iterations", 3)
    assert "seatrial retry --experiment E1 --gpus 1 --extend" in short["remedy"]
    files = [f"--{kind}={done.attempt('E1-1gpu') / name}" for kind, name in FILES.items()]
    assert "too_few_iterations" in done.seatrial("judge", *files, code=1).output

    # The checkpoint is no longer where it was saved, since `done` is a copy.
    assert done.seatrial("retry", "--experiment", "E1", "--gpus", 1, "--extend").trained == ["E1-1gpu"]
    extended = done.runs()["E1-1gpu"]
    assert (extended["verdict"], extended["iters"], extended["new_iters"]) == ("PASS", 6, 3)
    done.seatrial("judge", *(word.replace("001", "002") for word in files), code=0)

    with (done.folder / "toy.yaml").open("a") as recipe:
        recipe.write("  steps: 'Step (?P<step>\\d+) loss (?P<loss>\\S+)'\n")
    assert_idle(done.run())
    assert set(done.verdicts().values()) == {"too_few_iterations"}


def test_a_failure_is_retried_only_on_request(toy):
    assert toy.configure(overrides={"E1": ["fault=crash"]}, gpus=[1, 2]).run().trained == [*BOTH, "E2-2gpu"]
    assert toy.verdicts() == {
        "E1-1gpu": "exception",
        "E2-1gpu": "PASS",
        "E1-2gpu": "NOT_RUN",
        "E2-2gpu": "PASS",
    }
    assert "ladder" in toy.runs()["E1-2gpu"]["summary"]
    assert_idle(toy.run())
    assert "E1-1gpu is FAIL" in toy.run("gate", code="error").output

    assert toy.seatrial("retry").trained == ["E1-1gpu"]
    retried = toy.runs()["E1-1gpu"]
    assert (retried["attempt"], [old["verdict"] for old in retried["earlier"]]) == (2, ["FAIL"])
    assert toy.configure(ladder=False).run().trained == ["E1-2gpu"]


def test_a_plan_that_fails_leaves_no_stale_pass(done):
    assert "accept" in done.run("gate", code="error").output
    done.configure(accept="cpu").run("gate")
    for mistake, message in [
        ({"overrides": ["nonsense=1"]}, "nonsense"),
        ({"gpsu": 2}, "Did you mean 'gpus'"),
    ]:
        ran = done.configure(**mistake).run(code="error")
        assert message in ran.output
        assert "Traceback" not in ran.output
        assert (ran.trained, list(done.results.glob("report.*"))) == ([], [])
        assert_idle(done.configure(**dict.fromkeys(mistake)).run())
    assert len(list(done.results.glob("archive/*/report.json"))) == 2


def test_a_baseline_that_gates_fails_a_run_without_training_it_again(done):
    assert "Name a copy" in done.configure(baseline="results/report.json").run(code=2).output
    earlier = done.report()
    earlier["runs"][0]["loss_curve"]["2"] *= 1.2
    (done.folder / "old.json").write_text(json.dumps(earlier))
    assert_idle(done.configure(baseline={"path": "old.json", "gate": True}, accept="cpu").run())
    assert done.verdicts() == {"E1-1gpu": "regression", "E2-1gpu": "PASS"}

    (done.folder / "old.json").write_text(json.dumps(earlier | {"recipe": "another"}))
    assert "No run could be compared" in done.run("gate", code="error").output
