"""`seatrial retry`: a new attempt for runs that failed. The old attempts are kept."""

from typing import Annotated

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.cli.run import run_pipeline, shipped_profile
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, Run, load_plan
from seatrial.report.files import archive
from seatrial.runs.freeze import resume_point
from seatrial.runs.results_folder import holding_results
from seatrial.runs.spec import Resume
from seatrial.runs.state import RunState
from seatrial.validation import retries
from seatrial.validation.states import Validation
from seatrial.workflow.pending import label

OWN_FAULTS_HELP = "Only the runs that failed by Seatrial's own fault."


def retry(
    experiment: Annotated[str | None, typer.Option(help="Only this experiment.")] = None,
    gpus: Annotated[int | None, typer.Option(help="Only this shape.")] = None,
    own_faults: Annotated[bool, typer.Option("--own-faults", help=OWN_FAULTS_HELP)] = False,
    extend: Annotated[bool, typer.Option("--extend", help="Continue from the last checkpoint.")] = False,
    later: Annotated[bool, typer.Option("--later", help="Leave the training to the next `report`.")] = False,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Train failed runs again, and exit as `run` does. --experiment with --gpus also names a passed run."""
    sources = with_intended_backend(sources_from(configfile, config, profile))
    plan = load_plan(sources)

    def is_named(run: Run) -> bool:
        if experiment and experiment.lower() != run.experiment.lower():
            return False
        return gpus in (None, run.shape.gpus)

    if not any(map(is_named, plan.runs)):
        raise InputError(f"No run matches. The config has {', '.join(run.name for run in plan.runs)}.")
    with holding_results(plan.settings.results_dir):
        validation = Validation(Inputs(plan))
        validation.store()
        if own_faults:
            candidates = retries.failed_by_own_fault(validation.all_runs)
        else:
            even_passed = bool(experiment and gpus)
            candidates = retries.runs_to_retry(validation.planned, validation.further, even_passed)
        # A baseline at the release's own commit has the very same attempts.
        chosen = {state.attempts[-1]: state for state in candidates if is_named(state.run)}
        if not chosen:
            how = " by Seatrial's own fault" if own_faults else ""
            raise InputError(
                f"None of these runs has failed{how}, so there is nothing to retry. See `seatrial status`."
            )
        archive(plan.settings.results_dir)
        for state in chosen.values():
            _request(state, plan, extend)
    if not later:
        raise typer.Exit(run_pipeline("report", sources, [f"--profile={shipped_profile(plan.backend)}"]))


def _request(state: RunState, plan: Plan, extend: bool) -> None:
    latest = state.attempts[-1]
    resume = resume_point(latest, plan.settings.checkpoint_dir) if extend else None
    retries.request_retry(state, extend)
    why = ", since no checkpoint is left" if extend and not resume else ""
    kept = f"{label(state, plan)}: attempt {latest.number} is kept"
    print(f"{kept}; the next trains from {starting_point(resume)}{why}.", flush=True)


def starting_point(resume: Resume | None) -> str:
    if resume is None:
        return "the start"
    return f"step {resume.step}" if resume.step else f"its checkpoint {resume.path.name}"
