"""The ways in which a trainer gets its environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from tests.recipes.checkouts import contents, lock
from tests.support.project import write_wheel


@pytest.fixture
def toy(new_toy):
    return new_toy


def change_recipe(project, **sections):
    file = project.folder / "toy.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | sections))
    return project.configure(experiments="E1")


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
