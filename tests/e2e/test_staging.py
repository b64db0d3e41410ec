"""Tokens, pins, locks, faults and publishing, through the whole pipeline."""

import json
import os
import random
import re
import shutil
import signal
import stat
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.project import WEIGHTS, Project, until, write_wheel

TOKEN = "hf_" + "s3cr3t" * 6


@pytest.fixture
def toy(new_toy):
    """These tests start with an empty cache."""
    return new_toy


def staged_weights(project):
    storage = project.cache / "huggingface/hub/models--toy--weights"
    snapshot = storage / "snapshots" / (storage / "refs/main").read_text()
    return {path.name: path.read_bytes() for path in snapshot.iterdir()}


def staged_state(project):
    """All that a trainer could see of the cache."""
    clips = {
        str(p.relative_to(project.cache)): p.read_bytes()
        for p in project.cache.glob("datasets/trees/*/*/*/*")
    }
    modules = sorted(p.name for p in project.cache.glob("envs/[!b]*/lib/*/site-packages/*dep.py"))
    return staged_weights(project), clips, modules


@pytest.mark.slow
def test_the_token_reaches_the_trainer_and_nothing_else(toy, hub):
    hub.tokens.add(TOKEN)
    hub.repos["model", "toy/weights"].gated = True
    refused = toy.configure(experiments="E1", overrides=["fault=leak"]).validate(code="error")
    assert ("no token" in refused.output, toy.cache.exists()) == (True, False)

    hub.repos["model", "toy/weights"].accepted.add(TOKEN)
    toy.variables["HF_TOKEN"] = TOKEN
    ran = toy.run()
    file = toy.cache / "huggingface/token"
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (TOKEN, 0o600)
    assert toy.logged("E1-1gpu", f"token is {'*' * len(TOKEN)} None")
    everything = [path for path in toy.folder.parent.rglob("*") if path.is_file() and path != file]
    assert any(".snakemake" in path.parts for path in everything)
    assert [path for path in everything if TOKEN.encode() in path.read_bytes()] == []
    assert TOKEN not in ran.output


@pytest.mark.slow
def test_inputs_stay_pinned_until_the_user_asks_and_a_lock_carries_them_elsewhere(toy, hub, tmp_path):
    toy.configure(experiments="E1").validate()
    before, lock = staged_state(toy), shutil.copy(toy.results / "lock.json", tmp_path / "lock.json")
    hub.put("toy/weights", {"weights.bin": b"newer" * 1000})
    write_wheel(tmp_path / "wheels", "tinydep", "2.0")

    shutil.rmtree(toy.cache)
    toy.validate("stage")
    assert (staged_state(toy), toy.validate().trained) == (before, [])

    other = Project.toy(tmp_path / "elsewhere/work", hub)
    other.variables |= toy.variables
    other.configure(experiments="E1", lock=str(lock), release_dir=str(toy.release)).run()
    assert json.loads((other.results / "lock.json").read_text()) == json.loads(lock.read_text())
    (toy.release / "README").write_text("new")
    ran = other.configure(dataset={"crf": 30, "audit": False}, tier="dryrun").run("stage", code="error")
    assert all(words in ran.output for words in ("the release: README", "the dataset is", "setting tier"))

    toy.seatrial("update")
    assert toy.validate().trained == ["E1-1gpu"]
    assert staged_weights(toy)["weights.bin"] == b"newer" * 1000
    assert toy.report()["provenance"]["packages"]["tinydep"] == "2.0"


@pytest.mark.slow
def test_kills_at_random_moments_of_each_step_leave_nothing_half_staged(toy, hub, tmp_path):
    clean, moments = Project.toy(tmp_path / "clean/work", hub), random.Random(3)
    clean.validate("stage")
    for rule in ("provision_caches", "stage_environment", "stage_assets", "stage_dataset"):
        command = toy.snakemake("stage")
        until(lambda: f"rule {rule}" in command.log.read_text() or command.poll() is not None)  # noqa: B023
        time.sleep(moments.uniform(0.3, 1.2))
        if command.poll() is None:
            os.killpg(command.pid, signal.SIGKILL)
        command.wait()
    toy.run("stage")
    assert staged_state(toy) == staged_state(clean)
    assert "stage " not in toy.configure(experiments="E1").seatrial("status").output
    toy.validate()
    assert toy.verdicts() == {"E1-1gpu": "PASS"}


def test_a_killed_download_resumes_where_it_stopped(toy, hub):
    hub.repos.clear()
    hub.put("toy/weights", {"weights.bin": WEIGHTS["weights.bin"]})
    hub.faults.append("slow")
    command = toy.begin("stage")
    until(lambda: any(path.stat().st_size > 50_000 for path in toy.cache.glob("huggingface/hub/*/blobs/*")))
    os.killpg(command.pid, signal.SIGKILL)
    command.wait()
    toy.validate("stage")
    assert hub.downloads[-1][1] > 50_000
    assert staged_weights(toy) == {"weights.bin": WEIGHTS["weights.bin"]}


@pytest.mark.slow
def test_two_pipelines_share_one_cache_at_once(toy, hub, tmp_path):
    other = Project.toy(tmp_path / "other/work", hub).configure(cache_dir=str(toy.cache))
    commands = [project.configure(experiments="E1").begin() for project in (toy, other)]
    for project, command in zip((toy, other), commands, strict=True):
        project.finish(command)
        assert project.verdicts() == {"E1-1gpu": "PASS"}
    assert sorted(hub.downloads) == [("extra.bin", 0), ("weights.bin", 0)]


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
def test_a_full_disk_is_named_before_and_during_a_download(toy, hub, small_disk):
    hub.put("toy/weights", {"weights.bin": bytes(5 << 20)})
    toy.configure(cache_dir=str(small_disk), experiments="E1")
    early = toy.validate("stage", code="error")
    assert ("Not enough free disk" in early.output, hub.downloads) == (True, [])

    hub.put("toy/weights", {"weights.bin": bytes(3 << 20)})
    command = toy.snakemake("stage")
    until(lambda: "provision: the caches" in command.log.read_text())
    (small_disk / "filler").write_bytes(bytes(3 << 20))
    late = toy.finish(command, code="error")
    assert ("No space left" in late.output, "Traceback" in late.output) == (True, False)

    subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
    toy.validate()
    assert toy.verdicts() == {"E1-1gpu": "PASS"}


@pytest.mark.slow
def test_a_hub_dataset_is_staged_from_its_subpath(toy, hub):
    toy.configure(experiments="E1").validate("stage")
    tree = next(toy.cache.glob("datasets/trees/*/"))
    files = {f"set/{path.relative_to(tree)}": path.read_bytes() for path in tree.glob("*/*/*")}
    hub.put("toy/clips", files | {"other/huge.bin": b"x"}, kind="dataset", branch="v1")
    toy.configure(dataset="hf://datasets/toy/clips@v1/set").validate()
    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    assert "other/huge.bin" not in dict(hub.downloads)
    shutil.rmtree(toy.cache)
    assert (toy.validate().trained, toy.cache.exists()) == ([], False)


def test_doctor_lists_every_problem_at_once(toy):
    (toy.release / "model.pt").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    with (toy.folder / "toy.yaml").open("a") as recipe:
        recipe.write("requires: {tools: no-such-tool, free_gb: {cache: 1e9}}\n")
    toy.configure(site={"tmpdir": "/tmp/" + "long" * 25}, overrides=["a=[1"], checkpoint_dir="release/out")
    said = toy.seatrial("doctor", code=1).output
    for words in ("git-LFS", "no-such-tool", "GB free", "TMPDIR", "Hydra cannot use", "inside the release"):
        assert words in said
    assert not toy.cache.exists()


def test_an_lfs_pointer_stops_a_run_only_if_the_trainer_reads_it(toy):
    (toy.release / "unused.pt").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    shutil.copy(toy.release / "unused.pt", toy.release / "model.pt")
    trainer = toy.release / "train.py"
    reading = "if config['experiment'] == 'E2':\n    Path('model.pt').read_bytes()\n\ndef log("
    trainer.write_text(trainer.read_text().replace("def log(", reading))
    toy.validate(code=None)
    assert toy.verdicts()["E1-1gpu"] == "PASS"
    unread = toy.runs()["E2-1gpu"]
    assert (unread["verdict"], unread["blame"]) == ("NOT_RUN", "setup")
    assert "model.pt, of which the release has only a git-LFS pointer" in unread["summary"]


def test_too_few_clips_stop_a_shape_before_it_is_queued(toy):
    ran = toy.configure(gpus=[1, 5], gpus_per_node=5).validate(code="error")
    assert ("E1 on 5 GPUs needs 5 usable clips" in ran.output, ran.trained) == (True, [])


@pytest.mark.slow
def test_publish_runs_only_when_asked_and_says_safe_only_once_verified(toy, hub):
    hub.tokens.add(TOKEN)
    toy.variables |= {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}
    toy.configure(experiments="E1", publish={"repo": "team/reports", "checkpoints": "e1"}).run()
    assert ("model", "team/reports") not in hub.repos

    hub.spoil_uploads = True
    assert "safe to terminate" not in toy.run("publish", code="error").output
    hub.spoil_uploads = False
    assert "safe to terminate" in toy.run("publish").output
    repo = hub.repos["model", "team/reports"]
    there = {name.partition("/")[2]: data for name, data in repo.commits[repo.branches["main"]].items()}
    assert repo.private
    assert there["lock.json"] == (toy.results / "lock.json").read_bytes()
    assert {"report.html", "checkpoints/E1-1gpu/iter_000000003/state.json"} <= set(there)

    hub.put("team/open", {})
    assert "is public" in toy.configure(publish="team/open").run("publish", code="error").output


@pytest.mark.slow
def test_a_results_folder_that_is_full_or_read_only_is_named(toy, small_disk):
    toy.configure(results_dir=str(small_disk))
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(5 << 20))
    said = toy.run(code=2).output
    assert re.search(rf"{small_disk}/\S+: No space left on device. Free some space", said)

    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    said += toy.run(code=2).output
    assert re.search(rf"{small_disk}/\S+: Read-only file system. Make it writable", said)
    assert "Traceback" not in said
