"""One Snakemake command, as the Snakefile sees it: each rule's files, and the step that it runs.

Nothing that a rule calls here changes anything. What a command does at its start and end is in `lifecycle`.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from seatrial.checks.baseline import baseline_plan
from seatrial.config.load import LAST_SOURCES, Sources, with_safe_url
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, load_plan
from seatrial.runs.report_loading import load_baseline
from seatrial.secrets import hide
from seatrial.validation.states import Validation
from seatrial.workflow import lifecycle
from seatrial.workflow.assignments import as_typed_in_profile, parse_assignments, refuse_numbers_as_refs
from seatrial.workflow.due import Due
from seatrial.workflow.engine import Engine
from seatrial.workflow.outputs import RECEIPT_STEPS, STAGING_STEPS, Outputs, attempt_to_judge
from seatrial.workflow.refusing import ReportInUseError, refusing_bad_input
from seatrial.workflow.step_logs import log_folder


class Session:
    """Takes the Snakefile's `workflow` and `config`."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self.engine = engine = Engine(workflow)
        engine.rewrite_command_line(_without_secrets)
        with refusing_bad_input(Sources(files=engine.config_files), archive=not engine.is_dry_run):
            self.sources = _sources(engine, config)
        config.update(with_safe_url(config))  # `snakemake --report` shows it
        with refusing_bad_input(self.sources, archive=not engine.is_dry_run):
            if engine.is_module:
                refuse_numbers_as_refs(config)
            self.load()
            self._logs = log_folder(f"{name}.log" for name in _log_names(self.plan))
            for text in self.plan.refs.moved() if engine.is_main_process else []:
                print(f"warning: {text}", file=sys.stderr)
        engine.around_execution(lambda execution: lifecycle.command(self, execution))

    def load(self) -> None:
        """Make the plan, and compare it with the results."""
        self.plan = load_plan(self.sources)
        _check_baseline(self.plan)
        self.validation = Validation(Inputs(self.plan))
        self.outputs = Outputs(_without_braces(_portable(self.plan.settings.results_dir)))
        self.due = Due(self.validation, self.outputs)

    def step(self, wildcards: Any, output: Any) -> list[str]:
        """Return the command of a step. Since this takes `output`, a change to it makes no rule run again."""
        return [sys.executable, "-m", "seatrial.workflow.steps", str(self.outputs.plan)]

    def log(self, name: str) -> str:
        return str(self._logs / f"{name}.log")

    def outdated(self, output: Path) -> Callable[[Any], bool]:
        """Return the parameter by whose change previews see that an output will be made again.

        A real command has removed such outputs by then, so the value that Snakemake records is False.
        """
        return lambda wildcards: self.due.will_be_replaced(output)

    def judgement_outdated(self, wildcards: Any) -> bool:
        return self.due.will_be_replaced(self.outputs.judgement(wildcards.run))

    def stored_plan(self) -> list[Path]:
        return _if_stored(self.outputs.plan)

    def staging(self, wildcards: Any) -> list[Path]:
        """Return the receipts of the staging steps that have work to do."""
        lacks = self.validation.inputs.lacks
        return [self.outputs.receipt(step) for step in STAGING_STEPS if step in lacks]

    def staged(self, wildcards: Any) -> list[Path]:
        return [self.outputs.receipt("lock")] if self.plan.settings.lock else self.staging(wildcards)

    def before_dataset(self, wildcards: Any) -> list[Path]:
        """A dataset from the hub arrives with the assets."""
        inputs = self.validation.inputs
        return [self.outputs.receipt("assets")] if inputs.origin.repo and "assets" in inputs.lacks else []

    def before_training(self, wildcards: Any) -> list[Path]:
        """Runs that are only picked up need no staged inputs."""
        return [self.outputs.receipt("preflight")] if self.validation.to_train else []

    def training(self, wildcards: Any) -> list[Path]:
        """Finished runs need nothing, so no wiped cache can make Snakemake train them again."""
        return [self.outputs.training] if self.validation.pending else _if_stored(self.outputs.training)

    def latest(self, wildcards: Any) -> list[Path]:
        path = self.outputs.latest(wildcards.run)
        return [path] if wildcards.run in self.due.runs else _if_stored(path)

    def attempt(self, wildcards: Any, output: Any) -> str:
        """Return the number of the attempt to judge, if that is known before training."""
        state = self.validation.by_name[wildcards.run]
        return "latest" if state.pending else str(attempt_to_judge(state))

    def judgements(self, wildcards: Any) -> list[Path]:
        return [self.outputs.judgement(run.name) for run in self.plan.runs]

    def bundled(self) -> list[Path]:
        """Return the files for `snakemake --report`, which must never show a report that is out of date."""
        paths = [path for path in self.outputs.report if path.suffix in (".html", ".md", ".csv")]
        return paths if self.due.report_is_current else []


def _sources(engine: Engine, config: dict[str, Any]) -> Sources:
    """Return where the config comes from. A module is handed its own; otherwise the text is read again."""
    backend = next((name for name in get_args(BackendName) if name in engine.resource_names), None)
    if engine.is_module:
        return Sources(values=dict(config), profile=backend)
    values = parse_assignments(engine.config_assignments)
    if profile := engine.profile_with_config():
        values = as_typed_in_profile(values, profile)
    return Sources(files=list(map(_portable, engine.config_files)), values=values, profile=backend)


def _without_secrets(word: str) -> str:
    key, _, text = word.removeprefix("--config=").partition("=")
    return hide(word.removesuffix(text) + with_safe_url({key: text})[key])


def _check_baseline(plan: Plan) -> None:
    """Find out before any training that the baseline cannot be used."""
    if path := plan.baseline_file:
        if path.resolve() == (plan.settings.results_dir / "report.json").resolve():
            raise ReportInUseError(f"`baseline` is {path}, which the new report replaces. Name a copy of it.")
        load_baseline(path)
    try:
        if reference := baseline_plan(plan):
            Validation(Inputs(reference))
    except InputError as error:
        raise InputError(*(f"baseline: {problem}" for problem in error.problems)) from None


def _log_names(plan: Plan) -> list[str]:
    return [*RECEIPT_STEPS, "train", "check", "report", *(f"judge/{run.name}" for run in plan.runs)]


def _if_stored(path: Path) -> list[Path]:
    return [path] if path.exists() else []


def _portable(path: Path) -> Path:
    """Return the path relative to the working folder if it lies there, so that the folder may move."""
    path = path.absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _without_braces(folder: Path) -> Path:
    """Return the folder, or a link to it if its path has braces, which Snakemake takes for a wildcard."""
    if not {"{", "}"} & set(str(folder)):
        return folder
    link = LAST_SOURCES.with_name(f"results-{value_digest(str(folder))[:16]}")
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(folder if folder.is_absolute() else os.path.relpath(folder, link.parent))
    return link
