"""Making the attempt in whose job several runs are rehearsed."""

import os
from dataclasses import replace
from pathlib import Path

from seatrial import owned
from seatrial.inputs.inventory import Inputs
from seatrial.plan.command import Derived
from seatrial.plan.identity import Identity, assets_for, identity_of
from seatrial.plan.matrix import Run
from seatrial.plan.rehearsal import ONE_RANK
from seatrial.runs.attempt import Attempt
from seatrial.runs.freeze import manifests_of, next_attempt
from seatrial.runs.launching import make_spec, staged_places
from seatrial.runs.output_folder import aside_folder
from seatrial.runs.planning_starts import further_launch, planned_preparation, prepared_folder
from seatrial.runs.reads import Origin
from seatrial.runs.reads_origin import origin_of
from seatrial.runs.rehearsals import PlannedRehearsal
from seatrial.runs.state import RunState

_LONGEST_JOB_MINUTES = 240
"""A full run's time limit may be days. What one job leaves undone goes to another."""


def freeze_rehearsal(due: RunState, cpus_per_node: int, launch_options: list[str]) -> Attempt:
    """Each run is rehearsed with the very command that it would train with."""
    inputs, plan, token = due.inputs, due.plan, os.urandom(4).hex()
    attempt, output_dir = next_attempt(due.folder), plan.settings.checkpoint_dir / f"{due.run.name}-{token}"
    places = replace(staged_places(inputs), output_dir=str(output_dir), files_dir=str(attempt.folder))
    rehearsals = [_planned(inputs, run, places) for run in due.rehearses]
    origins = [origin_of(inputs, run, places) for run in due.rehearses]
    origins.append(
        origin_of(inputs, due.rehearses[0], replace(places, output_dir=str(aside_folder(output_dir))))
    )
    spec = make_spec(plan, due.rehearses[0], places).model_copy(
        update={
            "token": token,
            "run": due.run,
            "identity": Identity(parts={}),
            "origin": _joined(origins),
            "release_label": inputs.release.label,
            "minutes": min(plan.minutes, _LONGEST_JOB_MINUTES),
            "cpus_per_node": cpus_per_node,
            "launch_options": launch_options,
            "output_dir": output_dir,
            "share_gpu": False,
            "nsys": False,
            "rehearsals": rehearsals,
        }
    )
    assets = {name: inputs.assets[name] for run in due.rehearses for name in assets_for(plan, run.experiment)}
    draft = Attempt(due.folder / ".draft")
    owned.remove(draft.folder)
    for rehearsal in rehearsals:
        for name, text in rehearsal.launch.files.items():
            owned.write(rehearsal.folder_in(draft.folder) / name, text)
    manifests_of(inputs, due.run).model_copy(update={"assets": assets}).save(draft.manifests_file)
    spec.save(draft.spec_file)
    owned.move(draft.folder, attempt.folder)
    return attempt


def _planned(inputs: Inputs, run: Run, places: Derived) -> PlannedRehearsal:
    """`places` has the job's own output folder, which only `prepare_once` uses."""
    assert inputs.digests
    plan, identity = inputs.plan, identity_of(inputs.plan, run, inputs.digests)
    # The ranks write where a job keeps its leftovers, which are deleted however it ends.
    output_dir, steps = aside_folder(Path(places.output_dir)) / run.name, Derived.for_display(plan, run)
    derived = replace(
        places,
        prepared=str(prepared_folder(plan, run, identity) or ""),
        job_name=f"{run.name}-{Path(places.output_dir).name}",
        stop_step=steps.stop_step,
        early_save=steps.early_save,
    )
    return PlannedRehearsal(
        run=run,
        identity=identity,
        preparation=planned_preparation(plan, run.model_copy(update={"shape": ONE_RANK}), derived),
        launch=further_launch(plan, run, replace(derived, output_dir=str(output_dir)), run.name),
        output_dir=output_dir,
    )


def _joined(origins: list[Origin]) -> Origin:
    """Return the origin of a job that reads what each of its runs reads."""
    joined = {
        field: {key: value for origin in origins for key, value in getattr(origin, field).items()}
        for field in ("folders", "variables", "files", "data")
    }
    return origins[0].model_copy(update=joined)
