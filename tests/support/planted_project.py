"""A working folder that validates trainers with planted bugs, one experiment for each case."""

import shutil
from pathlib import Path

import yaml

from tests.support.caches import FRAMEWORKS, share_bytecode
from tests.support.planted.cases import REFERENCE, floor_of
from tests.support.project import ROOT, Project, commit_all


def recipe_for(trainer, cases):
    """Return a recipe that declares nothing for the checks."""
    experiments = {}
    for case in cases:
        words = case.split("+")
        save = "{{ stop_step }}" if "at_the_end" in words else "5"
        shapes = (
            {2: {"tp": 2}}
            if "dtensor" in words
            else {2: {"fsdp": 2}}
            if "fsdp1" in words or "fsdp2" in words
            else {}
        )
        experiments[case.replace("+", "__")] = {
            "floor": floor_of(case),
            "overrides": [f"case={case}", f"save={save}"],
            "shapes": {1: {}} | shapes,
        }
    one_file = all("one_file" in case for case in cases)
    return {
        "name": trainer,
        "cpu": True,
        "environment": {"packages": FRAMEWORKS},
        "variables": {
            "LOCAL_WORLD_SIZE": "{{ gpus_per_node if device == 'cpu' else 1 }}",
            "GROUP_RANK": "0",
            "DS_ACCELERATOR": "cpu",
        },
        "experiments": experiments,
        "launch": {
            "kind": "per_gpu",
            "command": ["{{ python }}", f"{trainer}.py"],
            "overrides": ["out={{ output_dir }}", "steps={{ stop_step }}"],
            "resume": ["resume={{ resume_path }}"],
        },
        "checkpoints": {
            "glob": "last.pt" if one_file else "checkpoint-*" if trainer == "huggingface" else "ckpt_*"
        },
        "logs": {"steps": r"step (?P<step>\d+) loss (?P<loss>\S+)"},
    }


def planted(folder, trainer, cases, python, **config):
    """Validate `cases` with this interpreter, which has the trainer's packages."""
    project, config = Project(folder), {"site": {"environment": str(Path(python).parents[1])}} | config
    share_bytecode(folder / "cache/bytecode", Path(python).parents[1])
    shutil.copytree(
        ROOT / "tests/support/planted",
        project.release,
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )
    commit_all(project.release)
    (folder / "planted.yaml").write_text(yaml.safe_dump(recipe_for(trainer, cases)))
    return project.configure(**{"recipe": "planted.yaml", "release_dir": "release", "gpus": [1, 2]} | config)


def planted_reference(folder, case, **config):
    """The reference trainer with one change, at one rank and at two that split the sequence."""
    project, (_, name, text, replacement) = (
        Project(folder) if "cache_dir" in config else Project.with_torch(folder),
        REFERENCE[case],
    )
    shutil.copytree(
        ROOT / "trainers/reference",
        project.release,
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )
    source = project.release / "reference_trainer" / name
    assert text in source.read_text()
    source.write_text(source.read_text().replace(text, replacement))
    commit_all(project.release)
    return project.configure(
        **{"recipe": "reference", "release_dir": "release", "gpus": [1, 2], "experiments": ["E1"]} | config
    )


def first_causes(project):
    """Return for each experiment the cause at its smallest shape that did not pass, or None."""
    causes = {}
    for run in project.report()["runs"]:
        failure = None if run["verdict"] == "PASS" else run["cause"] or run["verdict"]
        causes[run["experiment"]] = causes.get(run["experiment"]) or failure
    return causes
