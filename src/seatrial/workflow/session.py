"""One Snakemake command, as the Snakefile sees it: each rule's files, and the step that it runs.

Nothing that a rule calls here changes anything. What a command does at its start and end is in `lifecycle`.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from seatrial.checks.baseline import baseline_plan
from seatrial.config.load import LAST_SOURCES, Sources, with_safe_url
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.validation.states import Validation
from seatrial.workflow import lifecycle
from seatrial.workflow.due import Due
from seatrial.workflow.outputs import STAGING_STEPS, Outputs, attempt_to_judge


def portable(path: Path) -> Path:
    """Return the path relative to the working folder if it lies there, so that the folder may move."""
    path = path.absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def without_braces(folder: Path) -> Path:
    """Return the folder, or a link to it if its path has braces, which Snakemake takes for a wildcard."""
    if not {"{", "}"} & set(str(folder)):
        return folder
    link = LAST_SOURCES.with_name(f"results-{value_digest(str(folder))[:16]}")
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(folder if folder.is_absolute() else os.path.relpath(folder, link.parent))
    return link


def _refs_as_typed() -> dict[str, str]:
    """Return `--config release_ref=...` as text, since Snakemake takes a tag such as 1.10 for a number."""
    pairs = (word.removeprefix("--config=").partition("=") for word in sys.argv)
    return {key: text for key, equals, text in pairs if equals and key.lower() == "release_ref"}


def _hide_credentials(config: dict[str, Any]) -> None:
    """Snakemake logs its command line, and puts its config in `snakemake --report`."""
    config.update(with_safe_url(config))
    for index, word in enumerate(sys.argv):
        key, _, text = word.removeprefix("--config=").partition("=")
        sys.argv[index] = word.removesuffix(text) + with_safe_url({key: text})[key]


class Session:
    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self.workflow = workflow
        self.is_module = workflow.modifier.skip_configfile
        # As a module, the workflow is handed its config; otherwise the files' own text is read again.
        files = [] if self.is_module else workflow.overwrite_configfiles or []
        resources = workflow.global_resources.keys()
        self.sources = Sources(
            files=[portable(Path(file)) for file in files],
            values=dict(
                config if self.is_module else (workflow.config_settings.config or {}) | _refs_as_typed()
            ),
            profile=next((name for name in get_args(BackendName) if name in resources), None),
        )
        _hide_credentials(config)
        with lifecycle.refusing_bad_input(self.sources, archive=not workflow.output_settings.dryrun):
            self.load()
            for text in self.plan.refs.moved() if workflow.is_main_process else []:
                print(f"warning: {text}", file=sys.stderr)
        lifecycle.attach(self)

    def load(self) -> None:
        self.plan = load_plan(self.sources)
        lifecycle.check_baseline(self.plan)
        try:
            if reference := baseline_plan(self.plan):
                Validation(Inputs(reference))
        except InputError as error:
            raise InputError(*(f"baseline: {problem}" for problem in error.problems)) from None
        self.validation = Validation(Inputs(self.plan))
        self.outputs = Outputs(without_braces(portable(self.plan.settings.results_dir)))
        self.due = Due(self.validation, self.outputs)

    def step(self, wildcards: Any, output: Any) -> list[str]:
        """Return the command of a step. Since this takes `output`, a change to it makes no rule run again."""
        return [sys.executable, "-m", "seatrial.workflow.steps", str(self.outputs.plan)]

    def outdated(self, path: Path) -> bool:
        """Tell previews, as a changed parameter, that an output will be made again.

        A real command has removed such outputs by now, so the value that Snakemake records is False.
        """
        stale = path in self.due.outdated or (path in self.outputs.report and not self.due.report_is_current)
        return stale and path.exists()

    def existing(self, *paths: Path) -> list[Path]:
        return [path for path in paths if path.exists()]

    def staging(self, *steps: str) -> list[Path]:
        """Return the receipts of those staging steps, by default of all, that have work to do."""
        lacks = self.validation.inputs.lacks
        return [self.outputs.receipt(step) for step in steps or STAGING_STEPS if step in lacks]

    def staged(self) -> list[Path]:
        return [self.outputs.receipt("lock")] if self.plan.settings.lock else self.staging()

    def before_dataset(self) -> list[Path]:
        return self.staging("assets") if self.validation.inputs.origin.repo else []

    def before_training(self) -> list[Path]:
        """Runs that are only picked up need no staged inputs."""
        return [self.outputs.receipt("preflight")] if self.validation.to_train else []

    def training(self) -> list[Path]:
        """Finished runs need nothing, so no wiped cache can make Snakemake train them again."""
        return [self.outputs.training] if self.validation.pending else self.existing(self.outputs.training)

    def latest(self, run: str) -> list[Path]:
        path = self.outputs.latest(run)
        return [path] if run in self.due.runs else self.existing(path)

    def attempt(self, wildcards: Any, output: Any) -> str:
        """Return the number of the attempt to judge, if that is known before training."""
        state = self.validation.by_name[wildcards.run]
        return "latest" if state.pending else str(attempt_to_judge(state))

    def judgements(self) -> list[Path]:
        return [self.outputs.judgement(run.name) for run in self.plan.runs]

    def bundled(self) -> list[Path]:
        """Return the files for `snakemake --report`, which must never show a report that is out of date."""
        paths = [path for path in self.outputs.report if path.suffix in (".html", ".md", ".csv")]
        return paths if self.due.report_is_current else []
