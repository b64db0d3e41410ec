"""`seatrial doctor`: every preflight check, with no download, and no GPU unless asked."""

from typing import Annotated

import typer

from seatrial.backends import backend_for
from seatrial.backends.base import NoAnswerError
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.findings import Finding, gather
from seatrial.inputs.inventory import Inputs
from seatrial.plan.machine import DriverRecord
from seatrial.plan.matrix import Plan, load_plan
from seatrial.preflight.checks import after_staging
from seatrial.runs.results_folder import holding_results
from seatrial.workflow.staging_work import early_findings

ON_NODES_HELP = "Also run one short job, on two nodes at most, and report what they really have."


def doctor(
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    on_nodes: Annotated[bool, typer.Option("--on-nodes", help=ON_NODES_HELP)] = False,
) -> None:
    """Check the config, the hub, the disk, the release and the cluster. Exit 1 if a run would be stopped."""
    sources = with_intended_backend(sources_from(configfile, config, profile))
    plan = load_plan(sources)
    findings = _survey(plan) if on_nodes else []
    plan = load_plan(sources)  # again, with the driver that the survey found
    inputs = Inputs(plan)
    findings += gather(
        lambda: early_findings(inputs, plan.runs, keep=False), lambda: after_staging(inputs, plan.runs)
    )
    findings += _too_few_gpus(plan)
    for finding in dict.fromkeys(findings):
        if on_nodes and "--on-nodes" in finding.text:  # it advises what has just been done
            continue
        print(f"{'problem' if finding.blocks else 'warning'}: {finding.text}")
    if any(finding.blocks for finding in findings):
        raise typer.Exit(1)
    later = " The clip count and the trainer's own config are checked once the inputs are staged."
    print(f"No problem found.{later if inputs.lacks else ''}")


def _too_few_gpus(plan: Plan) -> list[Finding]:
    wanted = plan.gpus_held(plan.runs[-1])
    there = backend_for("local", plan.settings).capacity(plan, wanted) if plan.backend == "local" else None
    if there is None or there >= wanted:
        return []
    remedy = "Use a machine that has them, or a cluster's `--profile`"
    return [Finding(f"The config asks for {wanted} GPUs, and this machine has {there}. {remedy}.")]


def _survey(plan: Plan) -> list[Finding]:
    """Run the job, print what it found, and keep the nodes' driver for staging."""
    from seatrial.workflow.survey import run_survey, surveyed_run
    from seatrial.workflow.survey_result import Survey

    backend = backend_for(plan.backend, plan.settings)
    if refusals := backend.refusals(plan, plan.runs[-1:]):
        return list(map(Finding, refusals))
    try:
        backend.ping(backend.resources(plan, surveyed_run(plan)))
    except NoAnswerError as error:
        return [Finding(f"No job was sent to the nodes: {str(error).rstrip('.')}.")]
    with holding_results(plan.settings.results_dir):
        survey = Survey(*run_survey(plan))
        if driver := survey.oldest_driver():
            DriverRecord(version=driver).save(DriverRecord.file(plan.settings))
    print(*survey.lines(), sep="\n")
    return list(survey.findings())
