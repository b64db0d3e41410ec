"""Each recipe's commands against reference files. UPDATE_REFERENCES=1 writes them anew."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.job.node.task import Task
from seatrial.plan.command import Derived, command_for
from seatrial.plan.matrix import load_plan
from seatrial.plan.overrides import hydra_problems
from seatrial.preflight.disk import socket_path
from seatrial.runs.launching import _image
from seatrial.runs.spec import Spec
from tests.support.project import ROOT

SHAPES = {
    "omnidreams": [8, 16, 32, 64, 128, 256],
    "vjepa2": [1, 8, 64, 256],
    "groot": [1, 8, 16, 64],
    "unirl": [4, 8, 16, 128],
}


def plan_of(recipe, **values):
    return load_plan(Sources(values={"recipe": recipe} | values, with_default_file=False))


def commands(plan, **derived):
    return {
        run.name: command_for(plan, run, replace(Derived.for_display(plan, run), **derived))
        for run in plan.runs
    }


def shown(title, command):
    parts = {"head": command.head, "worker": command.worker, "ready": command.ready, "run": command.words}
    parts["config"] = command.overrides * bool(command.base_config)
    return f"# {title}\n" + "".join(
        f"{name}: {shlex.join(words)}\n" for name, words in parts.items() if words
    )


def check_reference(name, text):
    file = Path(__file__).with_name("commands") / f"{name}.txt"
    if os.environ.get("UPDATE_REFERENCES"):
        file.write_text(text)
    assert text == file.read_text()


@pytest.mark.parametrize("recipe", SHAPES)
def test_commands_match_their_reference(recipe):
    cases = {"fastrun": commands(plan_of(recipe, gpus=SHAPES[recipe]))}
    cases |= {
        tier: commands(plan_of(recipe, gpus=8, tier=tier)) for tier in ("dryrun", "fullrun", "fullrun_noeval")
    }
    cases["resumed, with W&B"] = commands(plan_of(recipe, gpus=8, wandb="my project"), resume_path="/RESUME")
    every = {f"{name}, {case}": command for case, found in cases.items() for name, command in found.items()}
    check_reference(recipe, "\n".join(shown(title, command) for title, command in every.items()))
    if plan_of(recipe).recipe.launch.style == "hydra":
        assert not hydra_problems([text for command in every.values() for text in command.overrides])


def test_container_and_profiler_commands_match_their_reference(tmp_path):
    folders = {f"{name}_dir": f"/{name.upper()}" for name in ("cache", "results", "checkpoint")}
    folders["release_dir"] = tmp_path
    image = {"image": "/IMAGE.sqsh", "python": "/usr/bin/python3", "mounts": ["/fsx:/fsx"]}
    plan = plan_of(
        "vjepa2", gpus=16, site={"container": image, "variables": {"FI_PROVIDER": "efa"}}, **folders
    )
    (command,) = commands(plan, python=image["python"]).values()
    spec = Spec.model_construct(
        token="TOKEN",
        run=plan.runs[0],
        kind="per_gpu",
        command=command,
        variables=command.variables | {"PATH": "/ENV/bin:<inherited>"},
        tmpdir=Path("/tmp"),
        container=_image(plan, image["python"], None),
        nsys=True,
        device="gpu",
        supervisor=plan.settings.supervisor,
    )
    tasks = {number: Task(spec, number, "NODE", "JOB", "MASTER", "PORT") for number in (0, 9)}
    tasks = {number: task.wrapped(task.trainer(Path("/PROFILE")), {}) for number, task in tasks.items()}
    text = "\n".join(f"# task {number}\n" + "\n".join(words) + "\n" for number, words in tasks.items())
    check_reference("container", text.replace(str(tmp_path), "/RELEASE").replace(str(ROOT), "/SEATRIAL"))


def test_omnidreams_has_its_guides_table_with_the_true_dp():
    table = {}
    for run in plan_of("omnidreams", gpus=SHAPES["omnidreams"]).runs:
        table.setdefault(run.experiment, []).append((run.shape.fsdp, run.shape.cp, run.shape.dp))
    large = [(8, 8, 8), (16, 8, 16), (32, 8, 32)]
    assert table["E1"] == table["E2"] == [(8, 8, 1), (8, 8, 2), (8, 8, 4), *large]
    assert table["E3"] == [(8, 1, 8), (8, 2, 8), (8, 4, 8), *large]


def test_omnidreams_logs_the_last_step_of_a_raised_floor():
    (command,) = commands(plan_of("omnidreams", experiments="E3", floors=65)).values()
    assert "trainer.callbacks.iter_speed.hit_thres=65" in command.overrides


def test_omni_variables_change_one_setting_each(monkeypatch):
    monkeypatch.setenv("OMNI_HF_DATA_REVISION", "27.10")
    monkeypatch.setenv("OMNI_HF_DATA_IGNORE", "*rear* *left*")
    monkeypatch.setenv("OMNI_CACHE_DIR", "/lustre/cache")
    monkeypatch.setenv("OMNI_MIN_SETUP_FREE_GB", "0")
    plan = plan_of("omnidreams")
    source = plan.recipe.dataset.source
    assert (source.revision, source.subpath) == ("27.10", "sample_set/26.01_release")
    assert (len(source.include), source.ignore) == (4, ("*rear*", "*left*"))
    assert (plan.settings.cache_dir, plan.settings.min_free_gb) == (Path("/lustre/cache"), {"cache": 0})


def test_flag_in_any_spelling_replaces_ours():
    (command,) = commands(plan_of("groot", overrides=["--global_batch_size 32"])).values()
    assert "--global-batch-size 32" in shlex.join(command.words)
    assert sum("batch" in word for word in command.words) == 1


@pytest.mark.parametrize(
    ("recipe", "values", "words"),
    [
        ("omnidreams", {"gpus": 4}, "supports 8 GPUs or more"),
        ("omnidreams", {"gpus": 16, "cp": 3}, "context_parallel_size 3 does not divide 16"),
        ("omnidreams", {"experiments": "E3", "fsdp": 1}, "only FSDP casts E3's weights"),
        ("omnidreams", {"experiments": "E1", "fsdp": 1}, "only FSDP sums the ranks' gradients"),
        ("groot", {"gpus": 128}, "do not divide global-batch-size 64"),
        ("groot", {"gpus": 8, "overrides": ["global_batch_size=12"]}, "do not divide global-batch-size 12"),
        ("groot", {"overrides": ["--output_dir /elsewhere"]}, "Seatrial sets output-dir itself"),
        ("unirl", {"gpus": 256}, "768 samples do not divide"),
    ],
)
def test_what_the_trainer_would_refuse_is_refused_in_the_plan(recipe, values, words):
    with pytest.raises(InputError, match=words):
        plan_of(recipe, **values)


@pytest.mark.parametrize("recipe", SHAPES)
def test_ready_config_makes_a_plan(recipe):
    plan = load_plan(Sources(files=[ROOT / f"config/examples/{recipe}.yaml"], with_default_file=False))
    assert plan.recipe.name == recipe and plan.runs


def test_unirl_finds_its_default_config_where_later_releases_have_it(tmp_path):
    plan = plan_of("unirl")
    (tmp_path / "examples/diffusion/sd3").mkdir(parents=True)
    (tmp_path / "examples/diffusion/sd3/sd3_trainside.yaml").touch()
    (command,) = commands(plan, release=str(tmp_path)).values()
    assert "--config-name=diffusion/sd3/sd3_trainside" in set(command.program) & set(command.compose)


def test_a_tmpdir_that_is_too_long_for_rays_sockets_is_refused():
    site = {"tmpdir": "/local/scratch/someone"}
    assert [len(list(socket_path(plan_of(name, site=site)))) for name in ("groot", "unirl")] == [0, 1]
    assert list(socket_path(plan_of("unirl"))) == []
