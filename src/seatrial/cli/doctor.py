"""`seatrial doctor`: every preflight check, with no download and no job."""

import typer

from seatrial.backends import backend_for
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.findings import Finding, gather
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.preflight.checks import after_staging
from seatrial.workflow.stage import early_findings


def doctor(configfile: ConfigFiles = None, config: ConfigValues = None, profile: Profile = None) -> None:
    """Check the config, the hub, the disk, the release and the cluster. Exit 1 if a run would be stopped."""
    plan = load_plan(with_intended_backend(sources_from(configfile, config, profile)))
    inputs = Inputs(plan)
    findings = gather(
        lambda: early_findings(inputs, plan.runs, keep=False), lambda: after_staging(inputs, plan.runs)
    )
    wanted = plan.runs[-1].shape.gpus
    there = backend_for(plan.backend, plan.settings).capacity(plan, cores=wanted)
    if there is not None and there < wanted:
        remedy = "Use a machine that has them, or a cluster's `--profile`"
        findings.append(
            Finding(f"The config asks for {wanted} GPUs, and this machine has {there}. {remedy}.")
        )
    for finding in findings:
        print(f"{'problem' if finding.blocks else 'warning'}: {finding.text}")
    if any(finding.blocks for finding in findings):
        raise typer.Exit(1)
    later = " The clip count and the trainer's own config are checked once the inputs are staged."
    print("No problem found." + later * bool(inputs.lacks))
