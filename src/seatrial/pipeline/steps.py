"""What each rule runs: `python -m seatrial.pipeline.steps TICKET LOG STEP [ARGUMENT]`."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seatrial.errors import InputError
from seatrial.exiting import skip_last_collection
from seatrial.files import is_disk_full
from seatrial.judge.standing import standings
from seatrial.pipeline import stage
from seatrial.pipeline.canary import canary_plans
from seatrial.pipeline.outlook import Outlook
from seatrial.pipeline.ticket import Ticket
from seatrial.pipeline.train import collect_left_behind, drive
from seatrial.plan.matrix import Plan
from seatrial.preflight.checks import after_staging, against_the_lock
from seatrial.preflight.finding import gather
from seatrial.report.block import blocks
from seatrial.report.collect import collect
from seatrial.report.files import LOCK_FILE, mark_current
from seatrial.report.grade import gate_problems
from seatrial.report.model import Report
from seatrial.report.runs import run_result
from seatrial.staging.building import stage_environment
from seatrial.staging.caches import cache_variables
from seatrial.staging.inputs import Inputs
from seatrial.staging.lockfile import lock_of

log = logging.getLogger("seatrial")


def provision(ticket: Ticket) -> None:
    outlook = Outlook(ticket.plan)
    findings = stage.early_findings(
        outlook.inputs, outlook.to_train if ticket.order.trains else [], keep=True
    )
    if ticket.order.trains and any(finding.blocks for finding in findings):
        findings += after_staging(outlook.inputs, outlook.to_train)
    stage.require(list(dict.fromkeys(findings)))
    log.info("provision: the caches are under %s", outlook.inputs.cache)


def environment(ticket: Ticket) -> None:
    stage_environment(Inputs(ticket.plan).trainer)


def assets(ticket: Ticket) -> None:
    stage.stage_assets(ticket.plan)


def dataset(ticket: Ticket, cores: str) -> None:
    stage.stage_dataset(ticket.plan, int(cores), ticket.interrupted)


def staged(ticket: Ticket) -> None:
    stage.require(gather(lambda: against_the_lock(Inputs(ticket.plan))))


def preflight(ticket: Ticket) -> None:
    outlook = Outlook(ticket.plan)
    stage.require(after_staging(outlook.inputs, outlook.to_train))
    collect_left_behind(ticket.plan, outlook.left_behind())
    log.info("preflight: passed. %s", outlook.cost())


def _drive(ticket: Ticket, plan: Plan, name: str) -> str | None:
    # Ctrl-C reaches us through the ticket, so that the job is cancelled and recorded before we go.
    signal.signal(signal.SIGINT, lambda *_: ticket.interrupt())
    return drive(plan, plan.run(name), ticket.interrupted, budget=ticket.plan)


def train(ticket: Ticket, name: str) -> None:
    if reason := _drive(ticket, ticket.plan, name):
        log.warning("%s: NOT_RUN: %s", name, reason)
        ticket.leave("withheld", name, reason)


def canary(ticket: Ticket) -> None:
    for plan in canary_plans(ticket.plan, standings(Inputs(ticket.plan))):
        try:
            if to_train := Outlook(plan).to_train:
                stage.require(stage.early_findings(Inputs(plan), to_train, keep=True))
                stage_environment(Inputs(plan).trainer)
                stage.stage_assets(plan)
                stage.stage_dataset(plan, 1, ticket.interrupted)
            reason = _drive(ticket, plan, plan.runs[0].name)
        except (InputError, OSError) as error:
            reason = str(error)
        if reason:
            ticket.leave("withheld", f"canary-{plan.runs[0].shape.gpus}", reason)


def report(ticket: Ticket) -> None:
    from seatrial.report.write import write_report

    outlook, withheld, settings = Outlook(ticket.plan), ticket.left("withheld"), ticket.plan.settings
    collect_left_behind(ticket.plan, outlook.left_behind())
    canaries = {
        (gpus := plan.runs[0].shape.gpus): run_result(
            plan, standings(Inputs(plan))[0], withheld.get(f"canary-{gpus}")
        )
        for plan in canary_plans(ticket.plan, outlook.standings)
    }
    facts = collect(outlook.inputs, outlook.standings, withheld, canaries)
    lock_of(outlook.inputs).save(settings.results_dir / LOCK_FILE)
    written = write_report(facts, settings.results_dir, settings.baseline)
    summary = f"{blocks(written)}\n\nOverall: {written.verdict}"
    mark_current(settings.results_dir, outlook.key, summary)
    ticket.leave("summary", "report", summary)
    log.info("report: written to %s", settings.results_dir)


def gate(ticket: Ticket) -> None:
    settings = ticket.plan.settings
    written = Report.load(settings.results_dir / "report.json")
    problems = gate_problems(written, list(settings.accept))
    compared = any(run.baseline and run.baseline.state != "not_compared" for run in written.runs)
    if settings.baseline and settings.baseline.gate and not compared:
        problems.append(
            "No run could be compared with the baseline. Name one with like runs, or unset its `gate`."
        )
    if problems:
        raise InputError("The gate is closed.", *problems)
    log.info("gate: open")


def publish(ticket: Ticket) -> None:
    from seatrial.report.publish import publish_results

    ticket.leave("news", "published", publish_results(ticket.plan))


_ALL: list[Callable[..., None]] = [provision, environment, assets, dataset, staged, preflight, train, canary]
STEPS = {step.__name__: step for step in [*_ALL, report, gate, publish]}


def main(folder: str, log_file: str, step: str, *arguments: str) -> int:
    ticket = Ticket(Path(folder))
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler(), logging.FileHandler(log_file)]
    # Before the hub client is imported. It gets no HF_HOME of ours, which would hide the user's own login.
    places = cache_variables(ticket.plan.settings.cache_dir)
    os.environ.update({name: places[name] for name in ("HF_HUB_CACHE", "HF_XET_CACHE", "MPLCONFIGDIR")})
    os.environ.update(HF_HUB_OFFLINE="0", TRANSFORMERS_OFFLINE="0")
    try:
        STEPS[step](ticket, *arguments)
    except KeyboardInterrupt:
        return 130
    except (InputError, OSError) as error:
        text = str(error)
        if isinstance(error, OSError):
            remedy = "Free some space" if is_disk_full(error) else "Put that right"
            text = f"{step}: {error}. {remedy}, and run again."
        log.error("%s", text)
        with suppress(OSError):
            ticket.leave("problems", "-".join([step, *arguments]), text)
        return 2
    return 0


if __name__ == "__main__":
    skip_last_collection()
    sys.exit(main(*sys.argv[1:]))
