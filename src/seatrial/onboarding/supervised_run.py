"""Running a recipe as the pipeline would, with its supervisor and checks, but confined like a test start."""

import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from seatrial import owned
from seatrial.backends.base import Request
from seatrial.checks.resume import seen_to_resume
from seatrial.config.load import resolve
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.inputs.caches import create_caches
from seatrial.inputs.inventory import Inputs
from seatrial.job.processes import kill_descendants
from seatrial.onboarding.first_start import FirstStart
from seatrial.onboarding.harmless import withheld_values, without_secrets
from seatrial.onboarding.scratch_caches import CACHE_VARIABLES, COMPILER_CACHES
from seatrial.onboarding.variations import Variations
from seatrial.plan.matrix import Plan, make_plan
from seatrial.probe.schema import TrainingBegan
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.probe import read_ranks
from seatrial.runs.state import RunState
from seatrial.secrets import without_own_secrets
from seatrial.validation.states import Validation
from seatrial.workflow.settle import settle

_STARTS_IN_A_RUN = 4
"""The training, and the further starts of its checks. Each gets the seconds of one test start."""


@dataclass(frozen=True)
class SupervisedRun:
    gpus: int
    trained: bool
    """Whether it passed, but for the checks for silent bugs."""
    summary: str
    made_steps: bool = False
    cause: str | None = None
    findings: list[str] = field(default_factory=list)
    """What the checks held against the trainer, apart from its resume."""
    resumed: bool = False
    resume_failure: str | None = None
    ranks_trained_alone: bool = False
    """Whether several ranks joined no process group."""
    has_verdict: bool = True
    """False if the job was lost, or if the run does not count. That says nothing about the recipe."""

    @property
    def outcome(self) -> tuple[object, ...]:
        """What two runs have in common if they ended in the same way."""
        return self.has_verdict, self.trained, self.made_steps, self.cause, self.resumed


def run_supervised(
    text: str, gpus: int, on_cpu: bool, variations: Variations, seconds: float
) -> SupervisedRun:
    workspace, first = variations.workspace, variations.first
    workspace.reset()
    folder = workspace.scratch / f"supervised-{time.monotonic_ns()}"
    plan = _plan(folder, workspace.redirect(text), gpus, on_cpu, variations, seconds)
    # What the recipe leaves as <inherited> is there, as the user is told to have it.
    os.environ.update({name: value for name, value in first.variables.items() if name not in os.environ})
    variables = {name: workspace.redirect(value) for name, value in without_own_secrets(os.environ).items()}
    variables |= {
        name: first.inherited[name] for name in ("TMPDIR", *CACHE_VARIABLES) if name in first.inherited
    }
    attempt = freeze(Validation(Inputs(plan)).planned[0], os.cpu_count() or 1, [])
    command = workspace.confine([*map(str, Request.for_attempt(attempt).command)])
    with owned.open_in_place(attempt.scheduler_log) as log:
        try:
            subprocess.run(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        finally:
            kill_descendants()
    settle(attempt, None, Ending(), plan.settings)
    workspace.reset()  # a trainer that wrote into the copy has made it another release
    outcome = _outcome(Validation(Inputs(plan)).planned[0], attempt, variations)
    owned.discard(plan.settings.checkpoint_dir)
    return outcome


def _plan(folder: Path, text: str, gpus: int, on_cpu: bool, variations: Variations, seconds: float) -> Plan:
    workspace, first = variations.workspace, variations.first
    create_caches(folder / "cache")
    owned.write(folder / "recipe.yaml", text)
    recipe = load_recipe(folder / "recipe.yaml").model_copy(update={"assets": {}, "fingerprint": []})
    config = {
        "release_dir": workspace.copy,
        "gpus": [gpus],
        "gpus_per_node": gpus,
        "device": "cpu" if on_cpu else "gpu",
        "time": f"{_STARTS_IN_A_RUN * seconds:.0f}s",
        "supervisor": {"watchdog": {"first_step": seconds}},
        "site": {
            "environment": _environment(first, folder / "environment"),
            "variables": _own_variables(first),
            "tmpdir": workspace.tmp,
        },
        "cache_dir": folder / "cache",
        "results_dir": folder / "results",
        "checkpoint_dir": folder / "checkpoints",
    }
    return make_plan(resolve(Settings.model_validate(config), recipe), recipe)


def _outcome(state: RunState, attempt: Attempt, variations: Variations) -> SupervisedRun:
    workspace, withheld = variations.workspace, withheld_values(variations.first.trainer.arguments)

    def shareable(text: str) -> str:
        text = re.sub(rf"{re.escape(str(workspace.scratch))}/supervised-\d+/", "", text)
        return without_secrets(workspace.without_stand_ins(text).replace(f"{workspace.copy}/", ""), withheld)

    gpus, ranks = state.run.shape.gpus, read_ranks(attempt.probe)
    if state.from_logs is None:
        return SupervisedRun(gpus, False, shareable(state.reason), has_verdict=False)
    failures = {each.name: shareable(each.detail) for each in state.checks if each.status == "fail"}
    return SupervisedRun(
        gpus,
        trained=state.from_logs.verdict == "PASS",
        summary=shareable(state.from_logs.summary),
        made_steps=bool(ranks) or attempt.record().first_step is not None,
        cause=state.from_logs.cause,
        findings=[f"`{name}`: {detail}" for name, detail in failures.items() if name != "resume"],
        resumed=seen_to_resume(attempt) and "resume" not in failures,
        resume_failure=failures.get("resume"),
        ranks_trained_alone=gpus > 1 and any(rank.all(TrainingBegan)[0].world is None for rank in ranks),
    )


def _own_variables(first: FirstStart) -> dict[str, str]:
    """Return what leads the job to the user's own programs and hub files, and to what was compiled."""
    given = first.inherited | first.trainer.variables
    hub = {
        "HF_HOME": given["HF_HOME"],
        "HF_HUB_CACHE": given.get("HF_HUB_CACHE") or f"{given['HF_HOME']}/hub",
    }
    bytecode = {"PYTHONPYCACHEPREFIX": first.inherited.get("PYTHONPYCACHEPREFIX", "")}
    compiled = {name: first.inherited[name] for name in COMPILER_CACHES}
    return hub | bytecode | compiled | {"PATH": given.get("PATH", "")}


def _environment(first: FirstStart, folder: Path) -> Path:
    """Make a folder that passes for a virtual environment, and runs the Python of the test starts."""
    python = Path(first.trainer.started.python)
    (folder / f"lib/python{first.trainer.started.version}/site-packages").mkdir(parents=True)
    owned.write(folder / "bin/python", f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n', 0o755)
    if (script := Path(first.trainer.head[-1])).parent == python.parent:
        (folder / "bin" / script.name).symlink_to(script)
    return folder
