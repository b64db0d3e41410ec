"""The ways in which a trainer gets its environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from seatrial.config.load import Sources
from seatrial.inputs.environment import building
from seatrial.inputs.environment.request import EnvironmentRecord, TrainerEnvironment
from seatrial.plan.matrix import load_plan
from tests.recipes.checkouts import contents, lock
from tests.support.caches import link_to_shared
from tests.support.project import write_wheel


@pytest.fixture
def toy(new_toy):
    return new_toy


def change_recipe(project, **sections):
    return project.change_recipe(**sections).configure(experiments="E1")


def test_locked_project_is_synced_outside_its_tree(toy):
    lock(toy, toy.release, cuda=["tinydep"], other=["otherdep"])
    write_wheel(toy.folder.with_name("wheels"), "tinydep", "2.0")
    before = contents(toy.release)

    change_recipe(toy, environment={"sync": True, "extras": ["cuda"]}).validate()

    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    installed = [path.name for path in toy.cache.glob("envs/*/lib/*/site-packages/*.dist-info")]
    assert installed == ["tinydep-1.0.dist-info"]
    assert contents(toy.release) == before


def test_config_check_that_cannot_run_here_is_only_a_warning(toy):
    launch = {"command": ["true"], "compose": ["bash", "-c", "echo no driver >&2; exit 77"]}
    ran = change_recipe(toy, launch=launch, assets={}, dataset={}).run("preflight")
    assert "cannot be checked on this machine" in ran.output and "no driver" in ran.output


def test_site_supplies_modules_and_an_environment(toy, tmp_path):
    if not (Path("/etc/profile.d/modules.sh").exists() or os.environ.get("CI")):
        pytest.skip("needs Debian's environment-modules")
    venv, modules, uv = tmp_path / "venv", tmp_path / "modules", find_uv_bin()
    for arguments in (
        ["venv", "--python", sys.executable, venv],
        ["pip", "install", "--python", venv, "tinydep"],
    ):
        subprocess.run([uv, "--quiet", *arguments], env=toy.environment(), check=True)
    modules.mkdir()
    (modules / "fabric").write_text("#%Module\nsetenv FABRIC loaded\n")
    # A login shell would read this, and the trainer would then miss its staged weights.
    Path(toy.environment()["HOME"], ".bash_profile").write_text("export HF_HUB_CACHE=/nowhere\n")
    with (toy.release / "train.py").open("a") as trainer:
        trainer.write("log(f\"{sys.prefix} {os.environ['FABRIC']} {os.environ['NCCL_DEBUG']}\")\n")
    site = {"environment": str(venv), "variables": {"NCCL_DEBUG": "INFO"}}

    refused = change_recipe(toy).configure(site=site | {"modules": ["no-such"]}).validate(code="error")
    assert "modules no-such do not load" in refused.output

    toy.configure(site=site | {"modules": [str(modules / "fabric")]}).validate()
    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    assert toy.logged("E1-1gpu", f"{venv} loaded INFO")
    assert not list(toy.cache.glob("envs/*/bin"))


def test_a_build_for_a_newer_driver_is_refused_before_the_queue(toy):
    write_wheel(toy.folder.with_name("wheels"), "nvidia_cuda_runtime", "13.0.96")
    change_recipe(toy, environment={"packages": ["nvidia-cuda-runtime"]}, assets={}, dataset={})
    said = (
        toy.configure(device="gpu", site={"driver": "570.124.06"}, dataset=None).validate(code="error").output
    )
    assert "CUDA 13, which needs driver 580, and the nodes have 570.124.06" in said
    assert not (toy.results / "runs").exists()


@pytest.mark.parametrize(
    ("driver", "recorded", "older"),
    [
        ("570.124", None, True),
        ("580.1", None, False),
        ("570.124", "2.13.0", False),
        ("580.1", "2.13.0+cu126", True),
    ],
)
def test_the_torch_build_follows_the_driver_until_one_is_on_record(
    driver, recorded, older, tmp_path, monkeypatch
):
    values = {
        "device": "gpu",
        "site": {"driver": driver},
        "results_dir": tmp_path,
        "cache_dir": tmp_path / "c",
    }
    trainer, calls = TrainerEnvironment(load_plan(Sources(values=values, with_default_file=False))), []
    if recorded:
        EnvironmentRecord(key=trainer.key, packages={"python": "3.11", "torch": recorded}).save(
            trainer.record_file
        )
    monkeypatch.setattr(building._EnvironmentBuilder, "run", lambda self, command: calls.extend(command))
    building._EnvironmentBuilder(trainer).install()
    assert ("--torch-backend=cu126" in calls, "--constraint=requirements.txt" in calls) == (older, not older)


@pytest.mark.slurm
def test_wandb_runs_offline_under_the_runs_name_and_leaves_home_alone(toy, cluster_with):
    """On the cluster, which has no way out."""
    toy.variables = {
        "HF_ENDPOINT": toy.variables["HF_ENDPOINT"],
        "UV_FIND_LINKS": toy.variables["UV_FIND_LINKS"],
    }
    link_to_shared(toy.cache / "uv", "uv")
    change_recipe(toy, environment={"packages": ["tinydep", "wandb==0.22.3"]})
    toy.add_to_trainer(
        'import wandb\nrun = wandb.init()\nrun.log({"loss": loss})\nlog(run.name)\nrun.finish()'
    )
    toy.configure(wandb={"project": "trial", "offline": True}, tier="fullrun", overrides=["steps=5"])
    toy.use_cluster(cluster_with()).validate()
    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    (stored,) = toy.folder.glob("checkpoints/*/wandb/offline-run-*/*.wandb")
    assert all(
        words in stored.read_bytes() for words in (b"trial", b"loss", f"E1_{toy.job_id('E1-1gpu')}".encode())
    )
    assert list(Path(toy.environment()["HOME"]).rglob("*wandb*")) == []
