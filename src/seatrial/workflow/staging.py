"""The staging sequence: all that comes before the queue, in order.

The rules run its steps one at a time. `compare`, `bisect` and the watcher run them all in one call.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from seatrial.errors import InputError
from seatrial.findings import Finding, gather
from seatrial.inputs.caches import cache_variables
from seatrial.inputs.environment.building import stage_environment
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, Run
from seatrial.preflight.checks import after_staging, against_the_lock
from seatrial.preflight.trainer import clips
from seatrial.validation.states import Validation
from seatrial.workflow.claims import claim, needs_of
from seatrial.workflow.outputs import STAGING_STEPS, Receipt
from seatrial.workflow.staging_work import early_findings, require, stage_assets, stage_dataset

log = logging.getLogger(__name__)


class StagingError(InputError):
    """A step has failed. Its own error is the `__cause__`.

    `step` is its name, or `trainer` if preflight found nothing wrong except what the runs themselves ask for.
    """

    def __init__(self, step: str, *problems: str) -> None:
        super().__init__(*problems)
        self.step = step


@dataclass(frozen=True)
class Staging:
    plan: Plan
    cores: int
    interrupted: Callable[[], bool]
    runs: list[Run] | None = None
    """The runs that are about to be trained. By default, all that are due."""

    def run_all(self) -> None:
        """Provision, stage what the cache lacks, and run preflight. Raises StagingError."""
        self.run_step("provision")
        for step in STAGING_STEPS:
            if step in Inputs(self.plan).lacks:
                self.run_step(step)
        claim(self.plan.settings, needs_of(Inputs(self.plan)))
        self.run_step("preflight")
        if self.interrupted():
            raise KeyboardInterrupt

    def run_step(self, step: str) -> Receipt:
        """Run one step. Raises StagingError."""
        steps = {
            "provision": self._provision,
            "environment": self._environment,
            "assets": self._assets,
            "dataset": self._dataset,
            "lock": self._lock,
            "preflight": self._preflight,
        }
        try:
            return steps[step](Inputs(self.plan))
        except StagingError:
            raise
        except InputError as error:
            raise StagingError(step, *error.problems) from error

    def _to_train(self, inputs: Inputs) -> list[Run]:
        return Validation(inputs).to_train if self.runs is None else self.runs

    def _provision(self, inputs: Inputs) -> Receipt:
        runs = self._to_train(inputs)
        findings = early_findings(inputs, runs, keep=True)
        if runs and _any_blocks(findings):
            findings += after_staging(inputs, runs)  # so that the user sees all problems at once
        warnings = require(list(dict.fromkeys(findings)))
        log.info("provision: the caches are under %s", inputs.cache)
        return Receipt(places=cache_variables(inputs.cache), warnings=warnings)

    def _environment(self, inputs: Inputs) -> Receipt:
        stage_environment(inputs.trainer)
        return Receipt(places={"environment": str(inputs.trainer.folder(inputs.trainer.known()))})

    def _assets(self, inputs: Inputs) -> Receipt:
        stage_assets(self.plan)
        assets = Inputs(self.plan).assets
        return Receipt(places={name: str(asset.snapshot(inputs.cache)) for name, asset in assets.items()})

    def _dataset(self, inputs: Inputs) -> Receipt:
        return Receipt(places={"dataset": str(stage_dataset(self.plan, self.cores, self.interrupted))})

    def _lock(self, inputs: Inputs) -> Receipt:
        return Receipt(warnings=require(gather(lambda: against_the_lock(inputs))))

    def _preflight(self, inputs: Inputs) -> Receipt:
        runs = self._to_train(inputs)
        try:
            return Receipt(warnings=require(after_staging(inputs, runs)))
        except InputError as error:
            setup_is_wrong = _any_blocks(after_staging(inputs, []) + gather(lambda: clips(inputs, runs)))
            raise StagingError("preflight" if setup_is_wrong else "trainer", *error.problems) from error


def _any_blocks(findings: list[Finding]) -> bool:
    return any(finding.blocks for finding in findings)
