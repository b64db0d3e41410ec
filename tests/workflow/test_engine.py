"""Each thing that workflow/engine.py relies on. A failure under a new Snakemake names what changed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import snakemake

from seatrial.workflow import engine
from tests.support.project import ROOT

SNAKEFILE = """
import json, sys
from contextlib import contextmanager
from pathlib import Path
from seatrial.workflow.engine import Engine

engine, seen = Engine(workflow), {}
engine.rewrite_command_line(lambda word: word.replace("secret", "hidden"))
profile = engine.profile_with_config()

@contextmanager
def around(execution):
    Path("made.txt").unlink()
    engine.forget_killed_commands()
    engine.quiet_handler().begin(lambda: None)
    yield
    seen.update(
        execution=execution,
        config_assignments=engine.config_assignments,
        config_files=[file.name for file in engine.config_files],
        profile_with_config=profile == Path("profile/config.yaml").absolute(),
        resource_names=[name for name in engine.resource_names if name == "slurm"],
        targets=sorted(engine.targets),
        cores=engine.cores,
        flags=[engine.is_module, engine.is_main_process, engine.is_dry_run],
        made_again=Path("made.txt").read_text(),
        finished=engine.quiet_handler().running(),
        scheduler=[hasattr(workflow.scheduler, name) for name in ("running", "get_executor")],
    )
    Path("seen.json").write_text(json.dumps(seen))

engine.around_execution(around)

rule trial_report:
    output: "made.txt"
    log: "logs/made.log"
    run:
        seen["running"] = [[rule.name, rule.log_file] for rule in engine.quiet_handler().running()]
        seen["locks"] = len(list(Path(".snakemake/locks").glob("*")))
        Path(output[0]).write_text("new")
"""
PROFILE = (
    "cores: 3\nlogger: seatrial\nresources: {slurm: 1}\nconfig: [release_ref=1.10]\nforce-use-threads: true\n"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    (folder / "profile").mkdir()
    files = {"Snakefile": SNAKEFILE, "profile/config.yaml": PROFILE, "secret.yaml": "a: b", "made.txt": "old"}
    for name, text in files.items():
        (folder / name).write_text(text)
    arguments = ["trial_report", "--profile=profile", "--configfile=secret.yaml"]
    ran = subprocess.run(
        [sys.executable, "-m", "snakemake", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return folder


@pytest.mark.parametrize(
    ("fact", "expected"),
    {
        "execution": ["local", False],
        "config_assignments": ["release_ref=1.10"],
        "config_files": ["secret.yaml"],
        "profile_with_config": True,
        "resource_names": ["slurm"],
        "targets": ["report"],
        "cores": 3,
        "flags": [False, True, False],
        "made_again": "new",
        "running": [["trial_report", "logs/made.log"]],
        "finished": [],
        "locks": 0,
        "scheduler": [True, True],
    }.items(),
)
def test_snakemake_still_gives(folder, fact, expected):
    assert json.loads((folder / "seen.json").read_text())[fact] == expected


def test_snakemake_logs_the_command_line_only_after_the_snakefile_has_changed_it(folder):
    (log,) = folder.glob(".snakemake/log/*.log")
    assert "--configfile=hidden.yaml" in log.read_text()


def test_snakemakes_log_names_each_jobs_rule_and_log_file(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert [job[:2] for job in engine.logged_jobs()] == [("trial_report", Path("logs/made.log"))]


def test_snakemake_still_words_its_messages_so():
    source = "".join(path.read_text() for path in Path(snakemake.__file__).parent.rglob("*.py"))
    messages = (*engine.WORTH_SHOWING, *engine.NEVER_SHOWN, engine.LOG_HINT)
    assert [words for words in messages if words not in source] == []


def test_no_other_file_reaches_into_snakemake():
    internal = re.compile(
        r"^\s*(from|import) snakemake(?!\.utils)|(?<![\w./])_?workflow\.[a-z]", re.MULTILINE
    )
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("workflow/rules/*"), ROOT / "workflow/Snakefile"]
    found = {path.name for path in files if internal.search(path.read_text())}
    assert found == {"engine.py", "init.py"}  # the Snakefile that `init` writes sets the default target
