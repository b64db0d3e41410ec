"""Running a recipe as the pipeline would, with its supervisor and checks, but in the trial's environment."""

import os
import shlex
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.backends.base import Request
from seatrial.checks.resume import Resumed
from seatrial.config.load import resolve
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.inputs.caches import create_caches
from seatrial.inputs.inventory import Inputs
from seatrial.job.processes import kill_descendants
from seatrial.onboarding.experiments import Experiments
from seatrial.onboarding.first_trial import FirstTrial
from seatrial.plan.matrix import make_plan
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.probe import read_ranks
from seatrial.runs.state import RunState
from seatrial.runs.trials import trials_in
from seatrial.validation.states import Validation
from seatrial.workflow.settle import settle


@dataclass(frozen=True)
class Rehearsal:
    gpus: int
    trained: bool
    """Whether it passed, but for the checks for silent bugs."""
    summary: str
    findings: list[str] = field(default_factory=list)
    """What the checks held against the trainer, apart from its resume."""
    resumed: bool = False
    resume_failure: str | None = None
    apart: bool = False
    """Whether several ranks each trained alone, in no process group."""


def rehearse(text: str, gpus: int, on_cpu: bool, experiments: Experiments, seconds: float) -> Rehearsal:
    workspace, first = experiments.workspace, experiments.first
    workspace.reset()
    folder = workspace.scratch / f"rehearsal-{time.monotonic_ns()}"
    create_caches(folder / "cache")
    (folder / "recipe.yaml").write_text(text)
    recipe = load_recipe(folder / "recipe.yaml").model_copy(update={"assets": {}})
    config = {
        "release_dir": workspace.copy,
        "gpus": [gpus],
        "gpus_per_node": gpus,
        "device": "cpu" if on_cpu else "gpu",
        "time": f"{4 * seconds:.0f}s",
        "supervisor": {"watchdog": {"first_step": seconds}},
        "site": {
            "environment": _environment(first, folder / "environment"),
            "variables": _own_variables(first),
        },
        "cache_dir": folder / "cache",
        "results_dir": folder / "results",
        "checkpoint_dir": folder / "checkpoints",
    }
    plan = make_plan(resolve(Settings.model_validate(config), recipe), recipe)
    attempt = freeze(Validation(Inputs(plan)).planned[0], os.cpu_count() or 1, [])
    command = Request.for_attempt(attempt).command
    with attempt.scheduler_log.open("w") as log:
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        finally:
            kill_descendants()
    settle(attempt, None, Ending(), plan.settings)
    workspace.reset()  # a trainer that wrote into the copy has made it another release
    outcome = _outcome(Validation(Inputs(plan)).planned[0], attempt, workspace.copy)
    shutil.rmtree(plan.settings.checkpoint_dir, ignore_errors=True)
    return outcome


def _outcome(state: RunState, attempt: Attempt, copy: Path) -> Rehearsal:
    gpus, ranks = state.run.shape.gpus, read_ranks(attempt.probe)
    if state.from_logs is None:
        return Rehearsal(gpus, False, state.reason)
    failures = {
        each.name: each.detail.replace(f"{copy}/", "") for each in state.checks if each.status == "fail"
    }
    went_on = any(Resumed(attempt, ranks, *each).seen_to_resume for each in trials_in(attempt.folder))
    return Rehearsal(
        gpus,
        trained=state.from_logs.verdict == "PASS",
        summary=state.from_logs.summary.replace(f"{copy}/", ""),
        findings=[f"`{name}`: {detail}" for name, detail in failures.items() if name != "resume"],
        resumed=went_on and "resume" not in failures,
        resume_failure=failures.get("resume"),
        apart=gpus > 1 and any("world" not in rank.events["training"][0] for rank in ranks),
    )


def _own_variables(first: FirstTrial) -> dict[str, str]:
    """Return what leads the job to the user's own programs, hub files and bytecode."""
    given = first.trainer.variables
    cache = given.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    hub_home = given.get("HF_HOME") or f"{cache}/huggingface"
    variables = {"HF_HOME": hub_home, "HF_HUB_CACHE": given.get("HF_HUB_CACHE") or f"{hub_home}/hub"}
    return variables | {name: given.get(name, "") for name in ("PATH", "PYTHONPYCACHEPREFIX")}


def _environment(first: FirstTrial, folder: Path) -> Path:
    """Make a folder that passes for a virtual environment and runs the trial's Python, whatever that is."""
    python = Path(first.trainer.start["python"])
    (folder / f"lib/python{first.trainer.start['version']}/site-packages").mkdir(parents=True)
    (folder / "bin").mkdir()
    (folder / "bin/python").write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n')
    (folder / "bin/python").chmod(0o755)
    if (script := Path(first.trainer.head[-1])).parent == python.parent:
        (folder / "bin" / script.name).symlink_to(script)
    return folder
