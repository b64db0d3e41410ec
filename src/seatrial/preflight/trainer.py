"""Whether the trainer will accept what it is given: overrides, its own config, and enough clips."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from seatrial.datasets import state
from seatrial.datasets.lerobot.metadata import MODALITY
from seatrial.datasets.request import NO_FILES
from seatrial.datasets.text import counted
from seatrial.findings import Finding
from seatrial.inputs.caches import inherited
from seatrial.inputs.inventory import Inputs
from seatrial.plan.command import Derived, command_for, fill, run_context
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import hydra_problems
from seatrial.plan.shapes import given_values
from seatrial.plan.templates import render_words
from seatrial.runs.freeze import staged_places, trainer_variables, write_files
from seatrial.runtimes import runtime_for

_COMPOSE_SECONDS = 600
_AT_ONCE = 2
_CANNOT_CHECK_HERE = 77


def overrides(plan: Plan) -> Iterator[Finding]:
    commands = [command_for(plan, run, Derived.for_display(plan, run)) for run in plan.runs]
    if plan.recipe.launch.style == "hydra":
        yield from map(Finding, hydra_problems([text for command in commands for text in command.overrides]))


def dataset_key(inputs: Inputs) -> Iterator[Finding]:
    """Say where the config's `dataset` and the recipe do not meet."""
    name, named = inputs.plan.recipe.name, inputs.plan.settings.dataset
    section = "Give the recipe a section such as `dataset: {layout: files}`"
    if inputs.layout.layout == "files" and not (inputs.origin.path or inputs.origin.repo):
        yield Finding(NO_FILES)
    elif not inputs.has_dataset and inputs.passes_data_root:
        ignored = "`dataset` in the config is not staged, and " * named.has_source
        again = " Runs that were trained without it are then trained again." * named.has_source
        text = f"Recipe {name} has no `dataset` section, so {ignored}`data_root` is empty in the job."
        yield Finding(f"{text} {section}.{again}", blocks=False)
    elif not inputs.has_dataset and (named.has_source or named.node_local):
        text = f"`dataset` in the config is not used: recipe {name} has no `dataset` section."
        yield Finding(f"{text} {section}, and hand `{{{{ data_root }}}}` to the trainer.", blocks=False)


def clips(inputs: Inputs, runs: list[Run]) -> Iterator[Finding]:
    """Check that the staged dataset has what the runs need, and pass on what its audit found."""
    if inputs.dataset is None or inputs.dataset_request is None:
        return
    usable, rule, audit = inputs.dataset.clips, inputs.layout, inputs.dataset.audit
    if runs and audit and audit.unrepaired:
        page = inputs.dataset_request.records / audit.page
        yield Finding(
            f"The dataset has {counted(audit.unrepaired, 'fault')} that staging left. See {page}.",
            blocks=False,
        )
    for_groot = runs and rule.loader == "groot" and not inputs.dataset_lacks
    if for_groot and not (state.root(inputs.dataset_request, inputs.dataset) / MODALITY).is_file():
        yield Finding(
            f"The dataset has no {MODALITY}, without which GR00T cannot read it. Write one that names its "
            "joints and cameras, and put it in the dataset's folder, or in a copy of a hub dataset."
        )
    if rule.layout == "files":
        return  # how many samples a file holds is not known
    remedy = "Add clips" if inputs.origin.path or inputs.origin.repo else "Raise `dataset.generate.clips`"
    for run in runs:
        gpus = run.shape.gpus
        batch = given_values(inputs.plan.recipe, inputs.plan.settings, run.experiment).get(
            rule.batch_key or "", ""
        )
        own = rule.model_copy(update={"batch_per_rank": max(1, int(batch))}) if batch.isdecimal() else rule
        if usable < (needed := own.clips_needed(run.shape.dp, gpus)):
            yield Finding(
                f"{run.experiment} on {gpus} GPUs needs {needed} usable clips, and the dataset has {usable}. "
                f"{remedy}, or use fewer GPUs."
            )
        elif usable < gpus:
            yield Finding(f"The dataset has {usable} clips, fewer than the {gpus} ranks.", blocks=False)


def composition(inputs: Inputs, runs: list[Run]) -> Iterator[Finding]:
    """Run the trainer's own check of its config as its job would, and then its step on the dataset."""
    places = staged_places(inputs)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        errors = list(pool.map(lambda run: _ask_trainer(inputs.plan, run, places), runs))
    for error in dict.fromkeys(filter(None, errors)):
        names = ", ".join(run.name for run, found in zip(runs, errors, strict=True) if found == error)
        code, words = error
        if code == _CANNOT_CHECK_HERE:
            yield Finding(f"The config for {names} cannot be checked on this machine.\n{words}", blocks=False)
        else:
            yield Finding(
                f"The trainer refuses its config for {names}. Correct `overrides` or the recipe.\n{words}"
            )
    yield from _preparation(
        inputs.plan,
        [run for run, error in zip(runs, errors, strict=True) if not error or error[0] == _CANNOT_CHECK_HERE],
        places,
    )


def _preparation(plan: Plan, runs: list[Run], places: Derived) -> Iterator[Finding]:
    """What the first rank writes into its node's copy of the dataset never reaches the other copies."""
    spread = {run.experiment: run for run in runs if run.shape.nodes > 1}
    if not (plan.recipe.dataset.prepare and plan.settings.dataset.node_local and places.data_root and spread):
        return
    risk = "Nodes other than the first may then lack files that the trainer writes into the dataset"
    remedy = "Remove `dataset.node_local` to be safe."
    if plan.settings.site.container:
        yield Finding(f"`dataset.prepare` is not run with a container. {risk}. {remedy}", blocks=False)
        return
    for run in spread.values():
        if error := _ask_trainer(plan, run, places, plan.recipe.dataset.prepare):
            code, words = error
            if code == _CANNOT_CHECK_HERE:
                yield Finding(
                    f"`dataset.prepare` cannot run on this machine. {risk}. {remedy}\n{words}", blocks=False
                )
            else:
                yield Finding(
                    f"The trainer cannot prepare the dataset for {run.experiment}. "
                    f"Correct the dataset or the recipe.\n{words}"
                )


def _ask_trainer(
    plan: Plan, run: Run, places: Derived, program: Sequence[str] = ()
) -> tuple[int, str] | None:
    """Run the recipe's `compose`, or another program with the trainer's arguments. Return how it failed."""
    with tempfile.TemporaryDirectory(prefix="seatrial.") as folder:
        derived = replace(places, output_dir=folder, files_dir=folder, stop_step=plan.stop_step(run))
        command = command_for(plan, run, derived)
        write_files(plan, command, Path(folder))
        words = command.compose
        if program:
            words = render_words(program, run_context(plan, run, derived)) + command.arguments
        if not words or plan.settings.site.container:
            return None
        variables, here = inherited(), {"tmp": folder, "node": "login", "master_addr": "127.0.0.1"}
        for name, value in trainer_variables(plan, run, derived, command).items():
            variables[name] = fill(value, here | {"inherited": variables.get(name, "")})
        try:
            done = subprocess.run(
                runtime_for(plan.settings.site.modules).wrap(words, {}, []),
                cwd=plan.workdir,
                env=variables | {"TMPDIR": folder, "WANDB_MODE": "disabled"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=None if program else _COMPOSE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return 1, f"    {error}"
    return (done.returncode, _last_words(done.stderr or done.stdout)) if done.returncode else None


def _last_words(output: str) -> str:
    """Return the error without its traceback."""
    lines = [line for line in output.splitlines() if line.strip() and "HYDRA_FULL_ERROR" not in line]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    lines = [line for line in lines[frames[-1] :] if not line.startswith("  ")] if frames else lines
    return "\n".join(f"    {line[:300]}" for line in lines[-8:] or ["(it printed nothing)"])
