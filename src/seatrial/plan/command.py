"""A run's exact command: the recipe's templates, filled in."""

import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from seatrial.config.launch import Checkpoints
from seatrial.plan.checks import early_save, why_no_resume
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import as_arguments, key_of, respelled
from seatrial.plan.shapes import experiment_context, user_overrides
from seatrial.plan.templates import render, render_table, render_words
from seatrial.records import Frozen

CONFIG_FILE = "trainer.yaml"
_PLACEHOLDER = re.compile(r"<(node_rank|node|master_addr|port|job_id|tmp|inherited)>")


@dataclass(frozen=True)
class Derived:
    """What Seatrial chooses for an attempt. The defaults stand in where none is chosen yet."""

    python: str = "/ENV/bin/python"
    env_dir: str = "/ENV"
    site_packages: str = "/SITE_PACKAGES"
    release: str = "/RELEASE"
    cache: str = "/CACHE"
    data_root: str = "/DATA_ROOT"
    output_dir: str = "/OUTPUT_DIR"
    files_dir: str = "/FILES_DIR"
    rank_wrapper: str = "/RANK_WRAPPER"
    prepared: str = "/PREPARED"
    """The folder that the recipe's `prepare_once` has filled. It is empty in that step itself."""
    job_name: str = "JOB_NAME"
    resume_path: str = ""
    stop_step: int | None = None
    early_save: int | None = None
    """Set if a resume trial follows: a step for a save that the run then goes past."""
    wandb: bool = False
    assets: dict[str, str] = field(default_factory=dict)

    @classmethod
    def for_display(cls, plan: Plan, run: Run) -> "Derived":
        stop_step = plan.stop_step(run)
        early = None if why_no_resume(plan, run) else early_save(stop_step, 0)
        return cls(stop_step=stop_step, early_save=early, wandb=plan.settings.wandb is not None)


class Command(Frozen):
    launcher: list[str]
    program: list[str]
    arguments: list[str]
    """The overrides, as the program takes them."""
    overrides: list[str]
    variables: dict[str, str]
    compose: list[str] = []
    head: list[str] = []
    worker: list[str] = []
    ready: list[str] = []
    files: dict[str, str] = {}
    base_config: str | None = None

    @property
    def words(self) -> list[str]:
        return self.launcher + self.program + self.arguments


def derived_context(plan: Plan, derived: Derived) -> dict[str, Any]:
    return asdict(derived) | {
        "options": plan.settings.options,
        "device": plan.device,
        "wandb_project": plan.settings.wandb.project if plan.settings.wandb else "",
        "workdir": str(Path(derived.release) / plan.recipe.workdir),
        "config_file": f"{derived.files_dir}/{CONFIG_FILE}",
        "assets": {name: derived.assets.get(name, f"/ASSETS/{name}") for name in plan.recipe.assets},
    }


def run_context(plan: Plan, run: Run, derived: Derived) -> dict[str, Any]:
    return derived_context(plan, derived) | experiment_context(
        plan.recipe, plan.settings, run.experiment, run.shape
    )


def command_for(plan: Plan, run: Run, derived: Derived) -> Command:
    launch, context = plan.recipe.launch, run_context(plan, run, derived)
    ours = [*plan.recipe.experiments[run.experiment].overrides, *launch.overrides, *plan.tier.overrides]
    ours = render_words(ours + (launch.resume if derived.resume_path else []), context)
    theirs = respelled(launch, user_overrides(plan.settings, run.experiment))
    overrides = _last_wins(ours, theirs)
    tail = as_arguments(launch.style, overrides)
    compose = render_words(launch.compose, context)
    return Command(
        launcher=render_words(launch.launcher, context),
        program=render_words(launch.command, context),
        arguments=tail,
        overrides=overrides,
        variables=render_table(plan.recipe.variables, context) | plan.settings.site.variables,
        compose=compose and compose + tail,
        head=render_words(launch.services.head, context),
        worker=render_words(launch.services.worker, context),
        ready=render_words(launch.services.ready, context),
        files=render_table(launch.files, context),
        base_config=launch.base_config and render(launch.base_config, context),
    )


def checkpoint_rule(plan: Plan, run: Run, derived: Derived) -> Checkpoints:
    """Return the recipe's `checkpoints`, with the templates of `require` filled in."""
    rule = plan.recipe.checkpoints
    return rule.model_copy(update={"require": render_words(rule.require, run_context(plan, run, derived))})


def _last_wins(ours: list[str], theirs: list[str]) -> list[str]:
    """Merge the overrides. One of ours that the user also sets is dropped, unless it adds the key."""
    replaced = {key_of(override) for override in theirs}
    kept = {key_of(override): override for override in ours}
    return [text for key, text in kept.items() if key not in replaced or text.startswith("+")] + theirs


def fill(text: str, values: dict[str, str]) -> str:
    """Put in what is known only on the node."""
    filled = _PLACEHOLDER.sub(lambda match: values.get(match[1], "0"), text)
    # An empty entry in a search path would mean the current folder.
    return filled.strip(os.pathsep) if "<inherited>" in text else filled
