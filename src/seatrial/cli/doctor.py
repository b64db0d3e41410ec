"""`seatrial doctor`: every preflight check, with no download and no job."""

import shutil

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, sources_from
from seatrial.pipeline.stage import early_findings
from seatrial.plan.matrix import load_plan, local_gpus
from seatrial.preflight.checks import after_staging
from seatrial.preflight.finding import Finding, gather
from seatrial.staging.inputs import Inputs


def doctor(configfile: ConfigFiles = None, config: ConfigValues = None) -> None:
    """Check the config, the hub, the disk, the release and Slurm. Exit 1 if something would stop a run."""
    plan = load_plan(sources_from(configfile, config))
    on_slurm = plan.on_slurm or plan.settings.slurm is not None
    inputs = Inputs(plan.model_copy(update={"on_slurm": on_slurm}))
    findings = gather(
        lambda: early_findings(inputs, plan.runs, keep=False), lambda: after_staging(inputs, plan.runs)
    )
    if plan.device == "gpu" and not on_slurm and len(local_gpus()) < (wanted := plan.runs[-1].shape.gpus):
        remedy = "Add a `slurm` section" if shutil.which("sbatch") else "Use a machine that has them"
        findings.append(
            Finding(f"The config asks for {wanted} GPUs, and this machine has {len(local_gpus())}. {remedy}.")
        )
    for finding in findings:
        print(f"{'problem' if finding.blocks else 'warning'}: {finding.text}")
    if any(finding.blocks for finding in findings):
        raise typer.Exit(1)
    later = " The clip count and the trainer's own config are checked once the inputs are staged."
    print("No problem found." + later * bool(inputs.lacks))
