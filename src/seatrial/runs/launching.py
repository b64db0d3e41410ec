"""How a plan's run is launched: its places, variables, files and container, put together as a spec."""

import os
from pathlib import Path

from seatrial import owned
from seatrial.datasets import state
from seatrial.inputs.caches import cache_variables
from seatrial.inputs.environment.packages import site_packages
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.variables import with_input_variables
from seatrial.plan.command import CONFIG_FILE, Command, Derived, checkpoint_rule, command_for, run_context
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import as_file
from seatrial.plan.templates import render, render_number
from seatrial.runs.attempt import now_utc
from seatrial.runs.spec import (
    RANK_WRAPPER,
    NodeNeeds,
    Spec,
)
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


def files_for(plan: Plan, command: Command) -> dict[str, str]:
    if plan.recipe.launch.style != "file":
        return command.files
    base = plan.workdir / command.base_config if command.base_config else None
    return command.files | {CONFIG_FILE: as_file(base, command.overrides)}


def write_files(plan: Plan, command: Command, folder: Path) -> None:
    for name, text in files_for(plan, command).items():
        owned.write(folder / name, text)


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
        checkpoints=checkpoint_rule(plan, run, derived),
        waive=settings.waive,
        supervisor=settings.supervisor,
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
