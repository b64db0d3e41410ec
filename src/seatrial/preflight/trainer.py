"""Whether the trainer will accept what it is given: overrides, its own config, and enough clips."""

import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from seatrial.findings import Finding
from seatrial.inputs.caches import inherited
from seatrial.inputs.inventory import Inputs
from seatrial.plan.command import Derived, command_for, fill
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import hydra_problems
from seatrial.plan.shapes import given_values
from seatrial.runs.freeze import staged_places, trainer_variables, write_files
from seatrial.runtimes import runtime_for

_COMPOSE_SECONDS = 600
_AT_ONCE = 2
_CANNOT_CHECK_HERE = 77


def overrides(plan: Plan) -> Iterator[Finding]:
    commands = [command_for(plan, run, Derived.for_display(plan, run)) for run in plan.runs]
    if plan.recipe.launch.style == "hydra":
        yield from map(Finding, hydra_problems([text for command in commands for text in command.overrides]))


def clips(inputs: Inputs, runs: list[Run]) -> Iterator[Finding]:
    if inputs.dataset is None:
        return
    usable, rule = inputs.dataset.clips, inputs.plan.recipe.dataset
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
    """The trainer's own check of its config, run as its job would run it."""
    places = staged_places(inputs)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        errors = list(pool.map(lambda run: _compose(inputs.plan, run, places), runs))
    for error in dict.fromkeys(filter(None, errors)):
        names = ", ".join(run.name for run, found in zip(runs, errors, strict=True) if found == error)
        code, words = error
        if code == _CANNOT_CHECK_HERE:
            yield Finding(f"The config for {names} cannot be checked on this machine.\n{words}", blocks=False)
        else:
            yield Finding(
                f"The trainer refuses its config for {names}. Correct `overrides` or the recipe.\n{words}"
            )


def _compose(plan: Plan, run: Run, places: Derived) -> tuple[int, str] | None:
    with tempfile.TemporaryDirectory(prefix="seatrial.") as folder:
        derived = replace(places, output_dir=folder, files_dir=folder, stop_step=plan.stop_step(run))
        command = command_for(plan, run, derived)
        write_files(plan, command, Path(folder))
        if not command.compose or plan.settings.site.container:
            return None
        variables, here = inherited(), {"tmp": folder, "node": "login", "master_addr": "127.0.0.1"}
        for name, value in trainer_variables(plan, run, derived, command).items():
            variables[name] = fill(value, here | {"inherited": variables.get(name, "")})
        try:
            done = subprocess.run(
                runtime_for(plan.settings.site.modules).wrap(command.compose, {}, []),
                cwd=plan.workdir,
                env=variables | {"TMPDIR": folder, "WANDB_MODE": "disabled"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_COMPOSE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return 1, f"    {error}"
    return (done.returncode, _last_words(done.stderr or done.stdout)) if done.returncode else None


def _last_words(output: str) -> str:
    """The error without its traceback."""
    lines = [line for line in output.splitlines() if line.strip() and "HYDRA_FULL_ERROR" not in line]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    lines = [line for line in lines[frames[-1] :] if not line.startswith("  ")] if frames else lines
    return "\n".join(f"    {line[:300]}" for line in lines[-8:] or ["(it printed nothing)"])
