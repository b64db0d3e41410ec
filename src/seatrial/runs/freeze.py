"""Making an attempt: all that its job will need, written down before it is submitted."""

import os
from dataclasses import replace
from pathlib import Path

from seatrial import owned
from seatrial.datasets import state
from seatrial.inputs.caches import cache_variables
from seatrial.inputs.environment.packages import site_packages
from seatrial.inputs.image import image_stamp
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.release import ReleaseFiles, ignored_paths
from seatrial.inputs.variables import with_input_variables
from seatrial.plan.checks import SAME_BATCH, STEPS_AFTER_RESUME, early_save, resharded, resumes, why_no_resume
from seatrial.plan.command import CONFIG_FILE, Command, Derived, command_for, run_context
from seatrial.plan.identity import Identity, assets_for
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import as_file
from seatrial.plan.templates import render, render_number
from seatrial.runs.attempt import Attempt, attempts_in, now_utc, run_folder
from seatrial.runs.checkpoints import complete_checkpoints, newest
from seatrial.runs.output_folder import find_output
from seatrial.runs.reads_origin import origin_of
from seatrial.runs.spec import (
    ANY_CHECKPOINT,
    RANK_WRAPPER,
    SCRATCH_PREFIX,
    Manifests,
    NodeNeeds,
    Resume,
    Spec,
)
from seatrial.runs.state import RunState
from seatrial.runs.trials import FurtherLaunch, TrialKind
from seatrial.runtimes.base import Image

_OFFLINE = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE", "UV_OFFLINE")


def staged_places(inputs: Inputs) -> Derived:
    """Return where the staged inputs are."""
    folder, image_python = inputs.trainer.folder(inputs.environment), inputs.trainer.image_python
    request, dataset = inputs.dataset_request, inputs.dataset
    return Derived(
        python=image_python or str(folder / "bin/python"),
        env_dir=str(folder),
        site_packages=Derived.site_packages if image_python else str(site_packages(folder)),
        release=str(inputs.plan.release_dir),
        cache=str(inputs.cache),
        data_root=str(state.root(request, dataset)) if request and dataset else "",
        rank_wrapper=str(RANK_WRAPPER),
        wandb=inputs.plan.settings.wandb is not None,
        assets={name: str(record.snapshot(inputs.cache)) for name, record in inputs.assets.items()},
    )


def trainer_variables(plan: Plan, run: Run, derived: Derived, command: Command) -> dict[str, str]:
    variables = cache_variables(plan.settings.cache_dir) | dict.fromkeys(_OFFLINE, "1")
    variables |= {
        "PATH": f"{derived.env_dir}/bin{os.pathsep}<inherited>",
        "VIRTUAL_ENV": derived.env_dir,
        "PYTHONUNBUFFERED": "1",
        "PYTHONNOUSERSITE": "1",
        "TRITON_CACHE_BASE": f"{derived.cache}/triton/<node>/{plan.recipe.name}-{run.name}",
        "WANDB_MODE": "disabled",
        "WANDB_DIR": derived.output_dir,
    }
    if wandb := plan.settings.wandb:
        variables |= {"WANDB_MODE": "offline" if wandb.offline else "online", "WANDB_PROJECT": wandb.project}
        variables["WANDB_NAME"] = f"{run.experiment}_<job_id>"
        if wandb.offline:
            variables["WANDB_ERROR_REPORTING"] = "false"
        if wandb.entity:
            variables["WANDB_ENTITY"] = wandb.entity
    variables |= command.variables
    if plan.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""  # a run that is labelled CPU must not find a GPU
    return with_input_variables(variables, plan, run, derived)


def _files(plan: Plan, command: Command) -> dict[str, str]:
    if plan.recipe.launch.style != "file":
        return command.files
    base = plan.workdir / command.base_config if command.base_config else None
    return command.files | {CONFIG_FILE: as_file(base, command.overrides)}


def write_files(plan: Plan, command: Command, folder: Path) -> None:
    for name, text in _files(plan, command).items():
        owned.write(folder / name, text)


def _trials(plan: Plan, run: Run, derived: Derived, data_root: str) -> dict[TrialKind, FurtherLaunch]:
    """Return each way in which the supervisor may start the trainer for a resume trial."""
    if why_no_resume(plan, run):
        return {}
    base = replace(
        derived, resume_path=str(Path(derived.output_dir, ANY_CHECKPOINT)), data_root=data_root, wandb=False
    )
    later = replace(
        base, stop_step=derived.stop_step and derived.stop_step + STEPS_AFTER_RESUME, early_save=None
    )
    ways: dict[TrialKind, tuple[Run, Derived]] = {"unchanged": (run, base), "extended": (run, later)}
    if shape := resharded(plan, run):
        ways["resharded"] = (run.model_copy(update={"shape": shape}), later)
    trials = {}
    for kind, (as_run, places) in ways.items():
        spec = make_spec(plan, as_run, replace(places, files_dir=f"{derived.files_dir}/resume/{kind}"))
        trials[kind] = FurtherLaunch(
            command=spec.command,
            variables=spec.variables | {"WANDB_MODE": "disabled"},
            log_variables=spec.log_variables,
            files=_files(plan, spec.command),
            shape=as_run.shape,
        )
    return trials


def _batch_folder(due: RunState, attempt: Attempt) -> Path | None:
    """Return where the smallest shape's run of one step leaves its batch. It is the first of the plan."""
    if due.run.variant != SAME_BATCH:
        return None
    first = due.plan.runs[0]
    source = attempt if first == due.run else attempts_in(run_folder(due.inputs.results, first.name))[-1]
    return source.probe


def resume_point(attempt: Attempt, checkpoint_dir: Path) -> Resume | None:
    """Return the newest complete checkpoint of an attempt, if one is still on disk."""
    output_dir = find_output(attempt.spec, checkpoint_dir)
    parts = newest(complete_checkpoints(output_dir, attempt.spec.checkpoints))
    if not parts:
        return None
    return Resume(attempt=attempt.number, step=parts[0].step or 0, path=output_dir / parts[0].path)


def freeze(due: RunState, cpus_per_node: int, launch_options: list[str]) -> Attempt:
    """Make the next attempt of a run whose inputs are staged. Its folder appears only when it is whole."""
    assert due.identity
    inputs, run, continues = due.inputs, due.run, due.continues
    plan, token = inputs.plan, os.urandom(4).hex()
    settings, runs = plan.settings, due.folder
    attempt = Attempt(runs / f"{max((other.number for other in attempts_in(runs)), default=0) + 1:03d}")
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
        job_name=output_dir.name,
        resume_path=str(resume.path) if resume else "",
        stop_step=stop_step,
        early_save=None if why_no_resume(plan, run) else early_save(stop_step, resume.step if resume else 0),
    )
    resuming = replace(derived, resume_path=str(output_dir / ANY_CHECKPOINT))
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
            "trials": _trials(plan, run, derived, places.data_root),
            "same_batch": _batch_folder(due, attempt),
            "automatic": due.automatic,
            "data_root": Path(places.data_root) if places.data_root else None,
        }
    )
    draft = Attempt(runs / ".draft")
    owned.remove(draft.folder)
    write_files(plan, spec.command, draft.folder)
    _manifests(inputs, run).save(draft.manifests_file)
    spec.save(draft.spec_file)
    owned.move(draft.folder, attempt.folder)
    return attempt


def make_spec(plan: Plan, run: Run, derived: Derived, node_local: Path | None = None) -> Spec:
    """Return the spec as far as the plan and the places decide it. The caller adds the rest."""
    settings, recipe = plan.settings, plan.recipe
    command, context = command_for(plan, run, derived), run_context(plan, run, derived)
    versions = recipe.requires.model_dump(
        include={"driver", "glibc", "compute_capability"}, exclude_none=True
    )
    return Spec(
        token="",
        created_at=now_utc(),
        recipe=recipe.name,
        run=run,
        identity=Identity(parts={}),
        release_label="",
        device=plan.device,
        backend=plan.backend,
        minutes=plan.minutes,
        share_gpu=settings.share_gpu,
        cpus_per_node=0,
        stop_step=derived.stop_step,
        kind=recipe.launch.kind,
        command=command,
        python=derived.python,
        service_home=recipe.launch.services.home,
        variables=trainer_variables(plan, run, derived, command),
        workdir=plan.workdir,
        output_dir=Path(derived.output_dir),
        cache_dir=settings.cache_dir,
        tmpdir=settings.site.tmpdir or Path("/tmp"),
        node_local=node_local,
        modules=settings.site.modules,
        container=_image(plan, derived.python, node_local),
        nsys=settings.nsys,
        needs=NodeNeeds(
            gpu_model=settings.gpu_model,
            shm_gb=recipe.requires.shm_gb,
            gpu_affinity=recipe.requires.gpu_affinity,
            **{name: render(text, context) for name, text in versions.items()},
        ),
        logs=recipe.logs,
        log_variables={
            name: int(render_number(text, context)) for name, text in recipe.log_variables.items()
        },
        silent_steps=recipe.launch.silent_steps,
        checkpoints=recipe.checkpoints,
        waive=settings.waive,
        supervisor=settings.supervisor,
    )


def _manifests(inputs: Inputs, run: Run) -> Manifests:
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


def _image(plan: Plan, python: str, node_local: Path | None) -> Image | None:
    settings, container = plan.settings, plan.settings.site.container
    if container is None:
        return None
    folders = [plan.release_dir, *settings.written_folders.values()]
    if node_local:
        folders.append(node_local.parent)
    folders += filter(None, [settings.dataset.path, settings.site.environment])
    if not container.python:
        folders += base_interpreters(Path(python))
    # Links inside the cache or the release lead to where a folder really is.
    mounts = [f"{path}:{path}" for folder in folders for path in dict.fromkeys([folder, folder.resolve()])]
    return Image(
        runtime=container.chosen_runtime,
        path=container.image,
        mounts=mounts + container.mounts,
        workdir=plan.workdir,
        options=container.options,
    )


def base_interpreters(python: Path) -> list[Path]:
    """Return the installations that an environment's `python` links to. The system's own is the image's."""
    links = [python.parent / python.readlink(), python.resolve()] if python.is_symlink() else []
    return [link.parents[1] for link in links if link.parents[1] not in (Path("/"), Path("/usr"))]
