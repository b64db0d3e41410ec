"""Turning the further starts that checks want into launches, when an attempt is frozen."""

from dataclasses import replace
from pathlib import Path

from seatrial.files import value_digest
from seatrial.plan.checks import early_save, why_no_resume
from seatrial.plan.command import Command, Derived
from seatrial.plan.evaluation import command_context
from seatrial.plan.further_starts import wanted_starts
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.preparing import preparation, preparing_command
from seatrial.plan.shapes import user_overrides
from seatrial.plan.templates import render_words
from seatrial.plan.variations import with_overrides
from seatrial.plan.wanted_start import WantedStart
from seatrial.runs.attempt import Attempt
from seatrial.runs.further_starts import START_FILE, PlannedStart, StartRecord
from seatrial.runs.launching import files_for, make_spec
from seatrial.runs.prepared import PREPARED_FOLDER, STEP, Preparation
from seatrial.runs.spec import ANY_CHECKPOINT
from seatrial.runs.trials import FurtherLaunch

_ONE_RANK = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "SLURM_PROCID", "SLURM_LOCALID"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "SLURM_NTASKS"), "1"),
    "MASTER_ADDR": "<master_addr>",
    "MASTER_PORT": "<port>",
}
"""What a trainer that is started once for each GPU finds when it is started alone."""


def further_launch(plan: Plan, run: Run, derived: Derived, name: str) -> FurtherLaunch:
    """Return how the trainer is started in the attempt's subfolder `name`. It never logs to W&B."""
    spec = make_spec(plan, run, _in_subfolder(derived, name))
    return FurtherLaunch(
        command=spec.command,
        variables=spec.variables | {"WANDB_MODE": "disabled"},
        log_variables=spec.log_variables,
        files=files_for(plan, spec.command),
        shape=run.shape,
    )


def planned_starts(
    plan: Plan, run: Run, derived: Derived, identity: Identity, earlier: list[Attempt]
) -> list[PlannedStart]:
    """Return the starts for an attempt. `earlier` has the attempts that it continues, oldest first.

    A start from the first step keeps the schedule with which the run began, and is made only once.
    """
    stop_step = earlier[0].spec.stop_step if earlier else derived.stop_step
    early = None if why_no_resume(plan, run) else early_save(stop_step, 0)
    afresh = replace(derived, resume_path="", stop_step=stop_step, early_save=early)
    return [
        PlannedStart(
            wanted=wanted,
            launch=_launch(plan, run, afresh, wanted),
            batch_folder=_batch_folder(plan, run, identity) if wanted.same_batch else None,
        )
        for wanted in wanted_starts(plan, run)
        if wanted.from_checkpoint or not (earlier and _was_made(earlier[-1], wanted))
    ]


def prepared_folder(plan: Plan, run: Run, identity: Identity) -> Path | None:
    """Return where the recipe's `prepare_once` leaves its files for this run, if it has that step."""
    if "preparation" not in identity.parts:
        return None
    key = value_digest(identity.shared_by_all_shapes())[:12]
    return plan.settings.checkpoint_dir / PREPARED_FOLDER / f"{run.experiment}-{key}"


def planned_preparation(plan: Plan, run: Run, derived: Derived) -> Preparation | None:
    alone, command = (
        preparation(plan, run, derived),
        preparing_command(plan, run, _in_subfolder(derived, STEP)),
    )
    if alone is None or command is None:
        return None
    launch = further_launch(*alone, STEP)
    variables = launch.variables | (_ONE_RANK if plan.recipe.launch.kind == "per_gpu" else {})
    changes = {"command": command, "variables": variables, "shape": run.shape, "alone": True}
    return Preparation(launch=launch.model_copy(update=changes), folder=Path(derived.prepared))


def _in_subfolder(derived: Derived, name: str) -> Derived:
    return replace(derived, files_dir=f"{derived.files_dir}/{name}", wandb=False)


def planner_of(attempt: Attempt, wanted: WantedStart) -> Attempt | None:
    """Return the attempt whose spec has a start: this one, or for a start afresh one that it continues."""
    for each in [attempt] if wanted.from_checkpoint else reversed(attempt.chain()):
        if any(planned.wanted.is_like(wanted) for planned in each.spec.starts):
            return each
    return None


def _was_made(attempt: Attempt, wanted: WantedStart) -> bool:
    """Tell whether a job made a start, and followed it to its aim or to an end of the trainer's own."""
    planner = planner_of(attempt, wanted)
    record = StartRecord.cached(planner.folder / wanted.name / START_FILE) if planner else None
    return record is not None and record.ending not in ("not_made", "cut_short")


def _launch(plan: Plan, run: Run, derived: Derived, wanted: WantedStart) -> FurtherLaunch:
    plan, run = with_overrides(plan, run, wanted.overrides)
    launch = further_launch(plan, run, derived, wanted.name)
    if not wanted.command:
        return launch
    places = _in_subfolder(derived, wanted.name)
    context = command_context(plan, run, places, checkpoint=f"{derived.output_dir}/{ANY_CHECKPOINT}")
    words, files = render_words(wanted.command, context), launch.files | wanted.files
    command = Command(launcher=[], program=words, arguments=[], overrides=[], variables={})
    return launch.model_copy(update={"command": command, "files": files, "alone": True})


def _batch_folder(plan: Plan, run: Run, identity: Identity) -> Path:
    """Name the folder by all that the shapes of one experiment have in common."""
    settings, recipe = plan.settings, plan.recipe
    shared = [
        identity.shared_by_all_shapes(),
        [recipe.name, settings.options, user_overrides(settings, run.experiment)],
        [recipe.experiments[run.experiment].overrides, recipe.experiments[run.experiment].values],
        [recipe.launch.overrides, recipe.launch.command, recipe.launch.base_config],
    ]
    return settings.checkpoint_dir / PREPARED_FOLDER / f"{run.experiment}-batch-{value_digest(shared)[:12]}"
