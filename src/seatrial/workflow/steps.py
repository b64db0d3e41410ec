"""What each rule runs: `python -m seatrial.workflow.steps PLAN LOG STEP [ARGUMENT...]`.

Each step imports what it needs, since a command may run one for every run.
"""

import logging
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

from seatrial.checks.baseline import baseline_plan
from seatrial.diagnosis.attempt import JudgedAttempt, evidence_key, rules_for
from seatrial.errors import InputError
from seatrial.files import explain
from seatrial.inputs.caches import cache_variables, point_tools_at
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.report.files import LOCK_FILE, mark_current, report_key
from seatrial.runs.attempt import Attempt, run_folder
from seatrial.runs.report import Report
from seatrial.validation.states import Validation
from seatrial.workflow.claims import claim, needs_of_config
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.outputs import (
    LatestAttempt,
    Outputs,
    Receipt,
    RunJudgement,
    Training,
    Verdicts,
    attempt_to_judge,
)
from seatrial.workflow.tool_output import set_aside

log = logging.getLogger("seatrial")


class Steps:
    """Each public method is a step. A receipt that it returns becomes its output."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings, self.inputs = plan, plan.settings, Inputs(plan)
        self.outputs, self.invocation = Outputs(self.inputs.results), Invocation(self.inputs.results)

    def _claim(self) -> None:
        claim(self.settings, needs_of_config(self.plan), only=True)

    def provision(self) -> Receipt:
        from seatrial.preflight.checks import after_staging
        from seatrial.workflow import stage

        trains = self.invocation.command.trains
        self.plan.refs.pin()
        self._claim()
        to_train = Validation(self.inputs).to_train if trains else []
        findings = stage.early_findings(self.inputs, to_train, keep=True)
        if trains and any(finding.blocks for finding in findings):
            findings += after_staging(self.inputs, to_train)
        warnings = stage.require(list(dict.fromkeys(findings)))
        log.info("provision: the caches are under %s", self.inputs.cache)
        return Receipt(places=cache_variables(self.inputs.cache), warnings=warnings)

    def environment(self) -> Receipt:
        from seatrial.inputs.environment.building import stage_environment

        trainer = self.inputs.trainer
        stage_environment(trainer)
        self._claim()
        return Receipt(places={"environment": str(trainer.folder(trainer.known()))})

    def assets(self) -> Receipt:
        from seatrial.workflow.stage import stage_assets

        stage_assets(self.plan)
        return Receipt(
            places={name: str(a.snapshot(self.inputs.cache)) for name, a in self.inputs.assets.items()}
        )

    def dataset(self, cores: str) -> Receipt:
        from seatrial.workflow.stage import stage_dataset

        folder = stage_dataset(self.plan, int(cores), self.invocation.interrupted)
        self._claim()
        return Receipt(places={"dataset": str(folder)})

    def lock(self) -> Receipt:
        from seatrial.findings import gather
        from seatrial.preflight.checks import against_the_lock
        from seatrial.workflow.stage import require

        return Receipt(warnings=require(gather(lambda: against_the_lock(self.inputs))))

    def preflight(self) -> Receipt:
        from seatrial.inputs.environment.building import stage_environment
        from seatrial.preflight.checks import after_staging
        from seatrial.workflow.pending import cost
        from seatrial.workflow.settle import settle_left_behind
        from seatrial.workflow.stage import require

        validation = Validation(self.inputs)
        warnings = require(after_staging(self.inputs, validation.to_train))
        # A baseline that cannot be built is found out before the release has been paid for.
        if (reference := baseline_plan(self.plan)) and Validation(Inputs(reference)).to_train:
            try:
                stage_environment(Inputs(reference).trainer)
            except InputError as error:
                raise InputError("`baseline` cannot be trained.", *error.problems) from None
            self._claim()
        settle_left_behind(validation.left_behind(), self.settings)
        log.info("preflight: passed. %s", cost(validation))
        return Receipt(warnings=warnings)

    def train(self, cores: str, *due: str) -> None:
        from seatrial.workflow.watcher import Watcher

        # Ctrl-C reaches the watcher as a flag, so that the jobs are cancelled and recorded before it goes.
        signal.signal(signal.SIGINT, lambda *_: self.invocation.interrupt())
        self.invocation.restore_variables()
        watcher = Watcher([self.plan], int(cores), self.invocation.interrupted)
        states = watcher.run()[0].by_name
        for name in due:
            LatestAttempt(attempt=attempt_to_judge(states[name])).save(self.outputs.latest(name))
        Training(withheld=watcher.withheld(self.plan)).save(self.outputs.training)

    def judge(self, name: str, which: str) -> None:
        number = LatestAttempt.load(self.outputs.latest(name)).attempt if which == "latest" else int(which)
        result = RunJudgement()
        if number:
            attempt = Attempt(run_folder(self.inputs.results, name) / f"{number:03d}")
            rules = rules_for(self.plan, self.plan.run(name))
            judgement = JudgedAttempt(attempt, rules).judgement
            result = RunJudgement(attempt=number, key=evidence_key(attempt, rules), judgement=judgement)
        result.save(self.outputs.judgement(name))

    def check(self) -> None:
        from seatrial.report.collect import collect
        from seatrial.workflow.settle import settle_left_behind

        self.plan.refs.pin()
        self._claim()
        validation = Validation(
            self.inputs, withheld=(Training.find(self.outputs.training) or Training()).withheld
        )
        settle_left_behind(validation.left_behind(), self.settings)
        self.inputs.as_lock().save(self.inputs.results / LOCK_FILE)
        Verdicts(key=report_key(validation), report=collect(validation)).save(self.outputs.verdicts)

    def report(self) -> None:
        from seatrial.report.block import terminal_summary
        from seatrial.report.write import write_report

        verdicts, results = Verdicts.load(self.outputs.verdicts), self.inputs.results
        written = write_report(verdicts.report, results)
        mark_current(results, verdicts.key, terminal_summary(written))
        log.info("report: written to %s", results)

    def gate(self) -> Receipt:
        from seatrial.report.grade import gate_problems

        report = Report.load(self.inputs.results / "report.json")
        if problems := gate_problems(report, self.settings):
            raise InputError("The gate is closed.", *problems)
        log.info("gate: open")
        return Receipt(warnings=[shortfall.text for shortfall in report.shortfalls])

    def publish(self) -> Receipt:
        from seatrial.report.publish import publish_results

        address, files = publish_results(self.plan)
        self.invocation.say_last(
            "publish",
            f"Published {files} files to {address} and verified each by hash. "
            "The machine is safe to terminate.",
        )
        return Receipt(places={"report": address})


def main(plan_file: str, log_file: str, step: str, *arguments: str) -> int:
    steps = Steps(Plan.load(Path(plan_file)))
    log.setLevel(logging.INFO)
    terminal = logging.StreamHandler()
    log.handlers = [terminal, logging.FileHandler(log_file)]
    point_tools_at(steps.inputs.cache)
    try:
        with set_aside(log_file, terminal) if steps.invocation.command.quiet else nullcontext():
            if receipt := getattr(steps, step)(*arguments):
                receipt.save(steps.outputs.receipt(step))
    except KeyboardInterrupt:
        return 130
    except (InputError, OSError) as error:
        text = f"{step}: {explain(error)}" if isinstance(error, OSError) else str(error)
        log.removeHandler(terminal)  # the command prints it, once
        log.error("%s", text)
        steps.invocation.say_last("-".join([step, *arguments[:1]]), text)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
