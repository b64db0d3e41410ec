"""Running a recipe as the pipeline would, with its supervisor and checks, but in the trial's environment."""

import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from seatrial.backends.base import Request
from seatrial.config.load import resolve
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.inputs.caches import create_caches
from seatrial.inputs.inventory import Inputs
from seatrial.job.processes import kill_descendants
from seatrial.judge.validation import Validation
from seatrial.onboarding.first_trial import FirstTrial
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.matrix import make_plan
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.probe import read_ranks
from seatrial.runs.verdict import CheckResult
from seatrial.workflow.settle import settle


@dataclass(frozen=True)
class Rehearsal:
    gpus: int
    trained: bool
    """Whether it passed, but for the checks for silent bugs."""
    summary: str
    checks: list[CheckResult]
    apart: bool = False
    """Whether several ranks each trained alone, in no process group."""

    @property
    def resume(self) -> CheckResult | None:
        return next((each for each in self.checks if each.name == "resume"), None)

    @property
    def other_failures(self) -> list[CheckResult]:
        return [each for each in self.checks if each.status == "fail" and each.name != "resume"]


def rehearse(
    text: str, gpus: int, on_cpu: bool, workspace: Workspace, first: FirstTrial, seconds: float
) -> Rehearsal:
    workspace.reset()
    folder = workspace.scratch / f"rehearsal-{time.monotonic_ns()}"
    create_caches(folder / "cache")
    (folder / "recipe.yaml").write_text(text)
    recipe = load_recipe(folder / "recipe.yaml").model_copy(update={"assets": {}})
    # The user's own caches have the hub files and the bytecode.
    own = {"PYTHONPYCACHEPREFIX": first.inherited.get("PYTHONPYCACHEPREFIX", "")} | _hub_variables(
        first.inherited
    )
    own["PATH"] = first.trainer.variables.get("PATH", "")
    config = {
        "release_dir": workspace.copy,
        "gpus": [gpus],
        "gpus_per_node": gpus,
        "device": "cpu" if on_cpu else "gpu",
        "time": f"{2 * seconds:.0f}s",
        "site": {"environment": _environment(first, folder / "environment"), "variables": own},
        "cache_dir": folder / "cache",
        "results_dir": folder / "results",
        "checkpoint_dir": workspace.outputs,
    }
    plan = make_plan(resolve(Settings.model_validate(config), recipe), recipe)
    attempt = freeze(Validation(Inputs(plan)).planned[0], os.cpu_count() or 1, [])
    with attempt.scheduler_log.open("w") as log:
        try:
            subprocess.run(
                Request.for_attempt(attempt).command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        finally:
            kill_descendants()
    settle(attempt, None, Ending(), plan.settings)
    (state,) = Validation(Inputs(plan)).planned
    if state.from_logs is None:
        return Rehearsal(gpus, False, state.reason, [])
    apart = gpus > 1 and any("world" not in rank.events["training"][0] for rank in read_ranks(attempt.probe))
    summary = state.from_logs.summary.replace(f"{workspace.copy}/", "")
    return Rehearsal(gpus, state.from_logs.verdict == "PASS", summary, state.checks, apart)


def _hub_variables(inherited: dict[str, str]) -> dict[str, str]:
    cache = Path(inherited.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = inherited.get("HF_HOME") or str(cache / "huggingface")
    return {"HF_HOME": home, "HF_HUB_CACHE": inherited.get("HF_HUB_CACHE") or f"{home}/hub"}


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
