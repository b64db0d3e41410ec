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
from seatrial.inputs.caches import point_tools_at
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, Run
from seatrial.report.files import LOCK_FILE
from seatrial.report.staleness import mark_current, report_key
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
    TrainingOutcome,
    Verdicts,
    attempt_to_judge,
)
from seatrial.workflow.step_logs import open_log
from seatrial.workflow.tool_output import set_aside

log = logging.getLogger("seatrial")


class Steps:
    """Each public method is a step. A receipt that it returns becomes its output."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings, self.inputs = plan, plan.settings, Inputs(plan)
        self.outputs, self.invocation = Outputs(self.inputs.results), Invocation(self.inputs.results)

    def _claim(self) -> None:
        claim(self.settings, needs_of_config(self.plan), only=True)

    def _stage(self, step: str, cores: int = 1) -> Receipt:
        from seatrial.workflow.staging import Staging

        runs: list[Run] | None = None if self.invocation.command.trains else []
        receipt = Staging(self.plan, cores, self.invocation.interrupted, runs).run_step(step)
        self._claim()
        return receipt

    def provision(self) -> Receipt:
        self.plan.refs.pin()
        self._claim()
        return self._stage("provision")

    def environment(self) -> Receipt:
        return self._stage("environment")

    def assets(self) -> Receipt:
        return self._stage("assets")

    def dataset(self, cores: str) -> Receipt:
        return self._stage("dataset", int(cores))

    def lock(self) -> Receipt:
        return self._stage("lock")

    def preflight(self) -> Receipt:
        from seatrial.workflow.pending import cost
        from seatrial.workflow.settle import settle_left_behind

        receipt = self._stage("preflight")
        self._build_baseline()
        validation = Validation(self.inputs)
        settle_left_behind(validation.left_behind(), self.settings)
        log.info("preflight: passed. %s", cost(validation))
        return receipt

    def _build_baseline(self) -> None:
        """Find out that a baseline cannot be built before the release's own runs are paid for."""
        from seatrial.workflow.staging import Staging

        if (baseline := baseline_plan(self.plan)) and Validation(Inputs(baseline)).to_train:
            try:
                Staging(baseline, 1, self.invocation.interrupted).run_step("environment")
            except InputError as error:
                raise InputError("`baseline` cannot be trained.", *error.problems) from None
            self._claim()

    def train(self, cores: str, *due: str) -> None:
        from seatrial.workflow.watcher import Watcher

        # Ctrl-C reaches the watcher as a flag, so that the jobs are cancelled and recorded before it goes.
        signal.signal(signal.SIGINT, lambda *_: self.invocation.interrupt())
        watcher = Watcher([self.plan], int(cores), self.invocation.interrupted)
        states = watcher.run()[0].by_name
        for name in due:
            LatestAttempt(attempt=attempt_to_judge(states[name])).save(self.outputs.latest(name))
        TrainingOutcome(withheld=watcher.withheld(self.plan)).save(self.outputs.training)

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
        training = TrainingOutcome.cached(self.outputs.training) or TrainingOutcome()
        validation = Validation(self.inputs, withheld=training.withheld)
        validation.store()
        settle_left_behind(validation.left_behind(), self.settings)
        if baseline := baseline_plan(self.plan):
            Validation(Inputs(baseline)).store()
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
        self.invocation.leave_message(
            "publish",
            f"Published {files} files to {address} and verified each by hash. "
            "The machine is safe to terminate.",
        )
        return Receipt(places={"report": address})


def main(plan_file: str, log_file: str, step: str, *arguments: str) -> int:
    invocation = Invocation(Path(plan_file).parent)
    log.setLevel(logging.INFO)
    terminal = logging.StreamHandler()
    message_name = "-".join([step, *arguments[:1]])
    try:
        log.handlers = [terminal, logging.StreamHandler(open_log(Path(log_file)))]
        invocation.restore_variables()
        steps = Steps(Plan.load(Path(plan_file)))
        point_tools_at(steps.inputs.cache)
        with set_aside(log_file, terminal) if invocation.command.quiet else nullcontext():
            if receipt := getattr(steps, step)(*arguments):
                receipt.save(steps.outputs.receipt(step))
    except KeyboardInterrupt:
        return 130
    except (InputError, OSError) as error:
        text = f"{step}: {explain(error)}" if isinstance(error, OSError) else str(error)
        log.removeHandler(terminal)  # the command prints it, once
        log.error("%s", text)
        invocation.leave_message(message_name, text)
        return 2
    except Exception as error:
        log.removeHandler(terminal)
        log.exception("Seatrial itself failed.")
        invocation.leave_message(
            f"own-fault-{message_name}",
            f"Seatrial itself failed in the step `{step}`, with {type(error).__name__}: {error}\n"
            f"The release is not at fault, and finished runs are kept. Report it, with {log_file}.",
        )
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
