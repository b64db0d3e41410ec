"""What runs after a finished report, counted by the trainer's own journal and the hub's own log."""

import json
import os
import re
import shutil

import pytest

from tests.support.hub import Hub
from tests.support.project import ROOT, Project, commit_all, git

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
def done(new_toy, finished):
    return new_toy.copy_from(finished)


def assert_idle(ran):
    assert (ran.trained, ran.staged) == ([], set()), ran.output


@pytest.mark.slow
def test_nothing_runs_when_only_times_and_places_change(new_toy, hub):
    done = run_first(new_toy)  # trained here, since a copy would already have changed places
    hub.downloads.clear()
    again = done.run()
    assert_idle(again)
    assert "Nothing to be done" in again.output
    assert "Verdict:     E1 PASS, E2 PASS" in again.output

    for path in done.folder.rglob("*"):
        if not path.is_symlink():
            os.utime(path)
    assert "Nothing to be done" in done.run().output

    done.cache.rename(done.folder / "other cache")
    done.folder = done.folder.rename(done.folder.with_name("moved é"))
    assert_idle(done.configure(cache_dir="other cache").run("stage", "report"))

    assert_idle(done.configure(device="cpu", slurm={"account": "a", "partition": "b"}).run())
    assert (done.verdicts(), hub.downloads) == (PASSED, [])
    assert done.configure(slurm=None, gpus=[1, 2]).validate().trained == ["E1-2gpu", "E2-2gpu"]
    assert set(done.verdicts().values()) == {"PASS"}


@pytest.mark.slow
def test_a_wiped_cache_costs_staging_and_never_training(done):
    shutil.rmtree(done.cache)
    (done.results / "report.json").unlink()
    assert_idle(done.run())
    assert done.verdicts() == PASSED

    shutil.rmtree(done.cache, ignore_errors=True)
    wider = done.configure(gpus="1,2").run()
    assert (wider.trained, wider.staged) == (["E1-2gpu", "E2-2gpu"], ALL_STAGING)
    assert set(done.verdicts().values()) == {"PASS"}


@pytest.mark.slow
def test_one_damaged_item_is_repaired_alone(done, hub):
    os.truncate(next(done.cache.glob("huggingface/hub/*/snapshots/*/weights.bin")).resolve(), 3)
    assert done.run("stage").staged == {"assets"}
    assert hub.downloads == [("weights.bin", 0)]

    clip = next(done.cache.glob("datasets/trees/*/video/*/*.mp4"))
    whole = clip.read_bytes()
    clip.unlink()
    ran = done.run("stage")
    assert (ran.staged, clip.read_bytes()) == ({"dataset"}, whole)
    assert "transcoded 2" not in ran.output

    module = next(done.cache.glob("envs/*/lib/*/site-packages/tinydep.py"))
    untouched = module.with_name("otherdep.py").stat().st_ctime_ns
    os.truncate(module, 3)
    assert done.run("stage").staged == {"environment"}
    assert "SCALE" in module.read_text()
    assert module.with_name("otherdep.py").stat().st_ctime_ns == untouched
    assert_idle(done.run())


@pytest.mark.slow
def test_an_override_reruns_its_experiment_alone_after_saying_so(done):
    done.configure(overrides={"e2": ["lr=0.2"]})
    for preview in (done.run("-n"), done.seatrial("status")):
        assert "train E2-1gpu: changed: overrides" in preview.output
        assert "train E1" not in preview.output
        assert "At most 1.0 GPU-hours" in preview.output
        assert_idle(preview)
    assert done.run().trained == ["E2-1gpu"]
    assert done.configure(overrides=None).validate().trained == []
    assert done.runs()["E2-1gpu"]["attempt"] == 1


@pytest.mark.slow
def test_a_changed_release_or_clip_trains_again_and_keeps_the_earlier_attempts(done):
    done.configure(experiments="E1")
    with (done.release / "train.py").open("a") as file:
        file.write("# edited\n")
    assert done.validate().trained == ["E1-1gpu"]
    assert (
        done.report()["sha_tested"] == f"{git(done.release, 'rev-parse', 'HEAD')} (with uncommitted changes)"
    )

    commit = commit_all(done.release)
    assert done.validate().trained == ["E1-1gpu"]
    assert (done.report()["sha"], done.report()["dirty"]) == (commit, False)

    clips = shutil.copytree(next(done.cache.glob("datasets/trees/*/")), done.folder / "clips")
    assert done.configure(dataset={"path": "clips", "audit": False}).validate().trained == ["E1-1gpu"]
    first, second, *_ = sorted(clips.glob("video/*/*.mp4"))
    shutil.copyfile(first, second)
    changed = done.run()
    assert (changed.trained, changed.staged) == (["E1-1gpu"], {"dataset"})
    assert [earlier["verdict"] for earlier in done.runs()["E1-1gpu"]["earlier"]] == ["PASS"] * 4


@pytest.mark.slow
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
    assert_idle(done.validate())
    assert set(done.verdicts().values()) == {"no_evidence"}


@pytest.mark.slow
def test_a_failure_is_retried_only_on_request(toy):
    assert toy.configure(overrides={"E1": ["fault=crash"]}, gpus=[1, 2]).validate().trained == [
        *BOTH,
        "E2-2gpu",
    ]
    assert toy.verdicts() == {
        "E1-1gpu": "exception",
        "E2-1gpu": "PASS",
        "E1-2gpu": "NOT_RUN",
        "E2-2gpu": "PASS",
    }
    assert "ladder" in toy.runs()["E1-2gpu"]["summary"]
    closed = toy.run("gate", code="error")
    assert_idle(closed)
    assert "E1-1gpu is FAIL" in closed.output

    assert toy.seatrial("retry", code=1).trained == ["E1-1gpu"]
    retried = toy.runs()["E1-1gpu"]
    assert (retried["attempt"], [old["verdict"] for old in retried["earlier"]]) == (2, ["FAIL"])
    assert toy.configure(ladder=False).validate().trained == ["E1-2gpu"]


@pytest.mark.slow
def test_a_plan_that_fails_leaves_no_stale_pass(done):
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


@pytest.mark.slow
def test_a_gating_baseline_gives_every_command_the_same_verdict_without_training_again(done):
    assert "Name a copy" in done.configure(baseline="results/report.json").run(code=2).output
    earlier = done.report()
    earlier["runs"][0]["loss_curve"]["2"] *= 1.2
    (done.folder / "old.json").write_text(json.dumps(earlier))
    done.configure(baseline={"path": "old.json", "gate": True}, accept=["cpu", "unmeasured"], gpus=[1, 2])
    assert "FAIL regression" in done.seatrial("status").output
    assert done.validate().trained == ["E2-2gpu"]
    assert list(done.verdicts().values()) == ["regression", "PASS", "NOT_RUN", "PASS"]
    files = [f"--{kind}={done.attempt('E1-1gpu') / name}" for kind, name in FILES.items()]
    assert "FAIL regression" in done.seatrial("judge", *files, code=1).output

    retried = done.seatrial("retry", code=1)
    assert (retried.trained, done.runs()["E1-1gpu"]["earlier"][0]["cause"]) == (["E1-1gpu"], "regression")
    assert ("E1-1gpu: FAIL" in retried.output, "E1-1gpu: PASS" in retried.output) == (True, False)
    assert done.report()["verdict"] == "FAIL"

    (done.folder / "old.json").write_text(json.dumps(earlier | {"recipe": "another"}))
    assert "No run could be compared" in done.configure(gpus=1).run("gate", code="error").output


def test_previews_tell_what_would_run_and_change_nothing(done):
    def pending():
        rows = [line.split("\t") for line in done.run("--summary").output.splitlines() if "\t" in line]
        assert "results/report.json" in [row[0] for row in rows]
        return {(row[2], "E2" in row[0]) for row in rows if row[-1] == "update pending"}

    def stamps():
        return {path: path.stat().st_mtime_ns for path in done.results.rglob("*")}

    assert pending() == set()
    before = stamps()
    done.configure(floors={"E2": 2})
    assert pending() == {("judge", True), ("check", False), ("write_report", False)}
    graph = done.configure(floors=None, overrides={"E1": ["lr=0.2"]}).run("--dag").output
    nodes = re.findall(r'label = "([^"]*)".*style="rounded"', graph)
    assert {"train_runs", r"judge\nrun: E1-1gpu", "check"} <= set(nodes)
    assert r"judge\nrun: E2-1gpu" not in nodes
    assert stamps() == before

    forced = done.configure(overrides=None).run("--forceall")
    assert_idle(forced)
    assert (forced.output.count("localrule judge:"), done.verdicts()) == (2, PASSED)


def test_a_change_to_the_judges_tables_judges_again(toy, tmp_path):
    toy.configure(experiments="E1", overrides=["fault=crash"]).validate()
    package = shutil.copytree(ROOT / "src/seatrial", tmp_path / "upgraded/seatrial")
    with (package / "diagnosis/signatures.yaml").open("a") as table:
        table.write("- {cause: dataset_error, pattern: a bug in the release}\n")
    assert "FAIL exception" in toy.seatrial("status").output
    toy.variables["PYTHONPATH"] = str(package.parent)
    assert "FAIL dataset_error" in toy.seatrial("status").output
