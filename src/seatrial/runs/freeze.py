"""Making an attempt: all that its job will need, written down before it is submitted."""

import os
from dataclasses import replace
from pathlib import Path

from seatrial import owned
from seatrial.inputs.image import image_stamp
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.release import ReleaseFiles, ignored_paths
from seatrial.plan.checks import STEPS_AFTER_RESUME, early_save, resharded, resumes, why_no_resume
from seatrial.plan.command import Derived, command_for
from seatrial.plan.identity import assets_for
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, attempts_in
from seatrial.runs.checkpoints import complete_checkpoints, newest
from seatrial.runs.launching import make_spec, staged_places, write_files
from seatrial.runs.output_folder import find_output
from seatrial.runs.planning_starts import further_launch, planned_preparation, planned_starts, prepared_folder
from seatrial.runs.reads_origin import origin_of
from seatrial.runs.spec import (
    ANY_CHECKPOINT,
    SCRATCH_PREFIX,
    Manifests,
    Resume,
)
from seatrial.runs.state import RunState
from seatrial.runs.trials import FurtherLaunch, TrialKind


def _trials(plan: Plan, run: Run, derived: Derived) -> dict[TrialKind, FurtherLaunch]:
    """Return each way in which the supervisor may start the trainer for a resume trial."""
    if why_no_resume(plan, run):
        return {}
    base = replace(derived, resume_path=str(Path(derived.output_dir, ANY_CHECKPOINT)))
    later = replace(
        base, stop_step=derived.stop_step and derived.stop_step + STEPS_AFTER_RESUME, early_save=None
    )
    ways: dict[TrialKind, tuple[Run, Derived]] = {"unchanged": (run, base), "extended": (run, later)}
    if derived.early_save:  # the first trial saves after one step, and a second goes on from there
        ways |= {"unchanged": (run, replace(base, early_save=derived.early_save + 1)), "again": (run, base)}
    if shape := resharded(plan, run):
        ways["resharded"] = (run.model_copy(update={"shape": shape}), later)
    return {kind: further_launch(plan, *way, f"resume/{kind}") for kind, way in ways.items()}


def resume_point(attempt: Attempt, checkpoint_dir: Path) -> Resume | None:
    """Return the newest complete checkpoint of an attempt, if one is still on disk."""
    output_dir = find_output(attempt.spec, checkpoint_dir)
    parts = newest(complete_checkpoints(output_dir, attempt.spec.checkpoints))
    if not parts:
        return None
    return Resume(attempt=attempt.number, step=parts[0].step or 0, path=output_dir / parts[0].path)


def next_attempt(runs: Path) -> Attempt:
    return Attempt(runs / f"{max((other.number for other in attempts_in(runs)), default=0) + 1:03d}")


def freeze(due: RunState, cpus_per_node: int, launch_options: list[str]) -> Attempt:
    """Make the next attempt of a run whose inputs are staged. Its folder appears only when it is whole."""
    assert due.identity
    inputs, run, continues = due.inputs, due.run, due.continues
    plan, token = inputs.plan, os.urandom(4).hex()
    settings, runs, attempt = plan.settings, due.folder, next_attempt(due.folder)
    root = settings.checkpoint_dir
    resume = resume_point(continues, root) if continues else None
    # A trainer resumes silently from a folder that it knows, so only a resumed attempt reuses one.
    output_dir = find_output(continues.spec, root) if continues and resume else root / f"{run.name}-{token}"
    places, local = staged_places(inputs), settings.dataset.node_local
    node_local = Path(local, f"{SCRATCH_PREFIX}{token}", "data") if local and places.data_root else None
    stop_step = plan.stop_step(run, resume.step if resume else 0)
    derived = replace(
        places,
        data_root=str(node_local or places.data_root),
        output_dir=str(output_dir),
        files_dir=str(attempt.folder),
        prepared=str(prepared_folder(plan, run, due.identity) or ""),
        job_name=output_dir.name,
        resume_path=str(resume.path) if resume else "",
        stop_step=stop_step,
        early_save=None if why_no_resume(plan, run) else early_save(stop_step, resume.step if resume else 0),
    )
    resuming = replace(derived, resume_path=str(output_dir / ANY_CHECKPOINT))
    further = replace(derived, data_root=places.data_root)
    earlier = continues.chain() if continues and resume else []
    spec = make_spec(plan, run, derived, node_local).model_copy(
        update={
            "token": token,
            "identity": due.identity,
            "origin": origin_of(inputs, run, derived),
            "release_label": inputs.release.label,
            "cpus_per_node": cpus_per_node,
            "launch_options": launch_options,
            "resume": resume,
            "resuming": command_for(plan, run, resuming) if plan.recipe.launch.resume else None,
            "checks": settings.checks,
            "resumes": resumes(plan),
            "trials": _trials(plan, run, further),
            "starts": planned_starts(plan, run, further, due.identity, earlier),
            "preparation": planned_preparation(plan, run, further),
            "automatic": due.automatic,
            "data_root": Path(places.data_root) if places.data_root else None,
        }
    )
    draft = Attempt(runs / ".draft")
    owned.remove(draft.folder)
    write_files(plan, spec.command, draft.folder)
    manifests_of(inputs, run).save(draft.manifests_file)
    spec.save(draft.spec_file)
    owned.move(draft.folder, attempt.folder)
    return attempt


def manifests_of(inputs: Inputs, run: Run) -> Manifests:
    container, release = inputs.plan.settings.site.container, inputs.plan.release_dir
    return Manifests(
        release_dir=release,
        release=inputs.release,
        cache=inputs.cache,
        environment_dir=None if inputs.trainer.image_python else inputs.trainer.folder(inputs.environment),
        environment_is_ours=inputs.trainer.is_ours,
        packages=inputs.environment.packages if inputs.environment else {},
        assets={name: inputs.assets[name] for name in assets_for(inputs.plan, run.experiment)},
        dataset_request=inputs.dataset_request,
        dataset=inputs.dataset,
        container_image=container and container.image,
        container_stamp=image_stamp(container.image) if container else [],
        container_digest=inputs.container,
        release_files=ReleaseFiles.read(release, sorted(ignored_paths(release)))
        if inputs.release.commit
        else None,
    )
