"""Running a recipe as the pipeline would, with its supervisor and checks, but confined like a test start."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from seatrial import owned
from seatrial.backends.base import Request
from seatrial.checks.resume import resume_trials
from seatrial.checks.resume_trial import ResumeTrial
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
from seatrial.probe.schema import OptimizerMade, TrainingBegan
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.further_starts import START_FILE, StartRecord
from seatrial.runs.probe import read_processes, training_ranks
from seatrial.runs.state import RunState
from seatrial.secrets import without_own_secrets
from seatrial.validation.states import Validation
from seatrial.workflow.settle import settle

_MOST_LOG_BYTES = 1 << 20
_STARTS_IN_A_RUN = 8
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
    """What the checks held against the trainer, apart from its resume and its twins."""
    resumed: bool = False
    """Whether it was seen to go on from its checkpoint, and the `resume` check found no fault."""
    resume_detail: str = ""
    resume_failure: str | None = None
    took_up_its_state: bool = False
    """Whether a trial restored more than weights, which a trainer may also load in order to start anew."""
    ignored_its_checkpoint: bool = False
    trial_may_be_chance: bool = False
    """Whether a resume trial hung, was cut short, or crashed without an exception."""
    twins_failure: str | None = None
    crashed_twins: frozenset[str] = frozenset()
    made_an_optimizer: bool = False
    number: int = 0
    """Counted from 1 over all supervised runs."""
    logs: dict[str, str] = field(default_factory=dict)
    """The end of each, without secrets, by its path in the attempt's folder."""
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
    number = 1 + len(list(workspace.scratch.glob("supervised-*")))
    folder, text = workspace.scratch / f"supervised-{number}", _in_this_environment(text, first)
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
    return replace(outcome, number=number)


def _in_this_environment(text: str, first: FirstStart) -> str:
    """The run's environment only passes for the test starts' own, and holds none of that one's files."""
    for name in re.findall(r"\{\{ (?:site_packages|env_dir) \}\}[\w./-]*", text):
        variable, _, inside = name.removeprefix("{{ ").partition(" }}")
        folders = [folder for folder, each in first.environment_folders.items() if each == variable]
        if found := next((each + inside for each in folders if Path(each + inside).exists()), None):
            text = text.replace(name, found)
    return text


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
        text = text.replace(f"results/runs/{state.run.name}/{attempt.folder.name}/", "")
        for folder in variations.first.environment_folders:
            text = text.replace(f"{folder}/", "")
        return without_secrets(workspace.without_stand_ins(text).replace(f"{workspace.copy}/", ""), withheld)

    gpus, processes = state.run.shape.gpus, read_processes(attempt.probe)
    files = [*attempt.folder.rglob("job.out"), *attempt.folder.rglob("job.err")]
    logs = {str(file.relative_to(attempt.folder)): shareable(_end_of(file)) for file in files}
    if state.from_logs is None:
        return SupervisedRun(gpus, False, shareable(state.reason), has_verdict=False, logs=logs)
    failures = {each.name: shareable(each.detail) for each in state.checks if each.status == "fail"}
    ranks, trials = training_ranks(processes), resume_trials(attempt)
    return SupervisedRun(
        gpus,
        trained=state.from_logs.verdict == "PASS",
        summary=shareable(state.from_logs.summary),
        made_steps=bool(ranks) or attempt.record().first_step is not None,
        cause=state.from_logs.cause,
        findings=[f"`{name}`: {text}" for name, text in failures.items() if name not in ("resume", "twins")],
        resumed=any(each.went_on for each in trials) and "resume" not in failures,
        resume_detail=next(shareable(each.detail) for each in state.checks if each.name == "resume"),
        resume_failure=failures.get("resume"),
        took_up_its_state=any(each.loaded_optimizer or each.logs_later_steps for each in trials),
        ignored_its_checkpoint=any(each.ignored_checkpoint for each in trials),
        trial_may_be_chance=any(map(_may_be_chance, trials)),
        twins_failure=failures.get("twins"),
        crashed_twins=_crashed_twins(attempt),
        made_an_optimizer=any(each.all(OptimizerMade) for each in processes),
        logs=logs,
        ranks_trained_alone=gpus > 1 and any(rank.all(TrainingBegan)[0].world is None for rank in ranks),
    )


def _crashed_twins(attempt: Attempt) -> frozenset[str]:
    records = attempt.folder.glob(f"twins/*/{START_FILE}")
    return frozenset(file.parent.name for file in records if StartRecord.load(file).ending == "crashed")


def _may_be_chance(resumed: ResumeTrial) -> bool:
    has_no_exception = resumed.crash is not None and resumed.crash.cause in ("native_crash", "rendezvous")
    return resumed.trial.ending in ("hung", "cut_short") or has_no_exception


def _end_of(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _MOST_LOG_BYTES, 0))
        return file.read().decode(errors="replace")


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
