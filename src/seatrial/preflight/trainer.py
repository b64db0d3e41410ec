"""Whether the trainer will accept what it is given: overrides, its own config, and enough clips."""

import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from seatrial import owned
from seatrial.datasets import state
from seatrial.datasets.layouts.registry import layout_of
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import NO_FILES
from seatrial.errors import InputError
from seatrial.findings import Finding
from seatrial.inputs.caches import inherited
from seatrial.inputs.inventory import Inputs
from seatrial.plan.command import Derived, checkpoint_rule, command_for, fill, run_context
from seatrial.plan.further_starts import wanted_starts
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import hydra_problems, override_problems
from seatrial.plan.shapes import experiment_context, given_values
from seatrial.plan.templates import render, render_number, render_words
from seatrial.plan.variations import with_overrides
from seatrial.plan.wanted_start import WantedStart
from seatrial.runs.launching import staged_places, trainer_variables, write_files
from seatrial.runtimes import runtime_for
from seatrial.text import counted

_COMPOSE_SECONDS = 600
_AT_ONCE = 2
_CANNOT_CHECK_HERE = 77
"""The exit code by which a recipe's command says that it cannot run on this machine."""


def overrides(plan: Plan) -> Iterator[Finding]:
    commands = [command_for(plan, run, Derived.for_display(plan, run)) for run in plan.runs]
    for run in plan.runs:
        checkpoint_rule(plan, run, Derived.for_display(plan, run))  # a faulty template raises InputError
    if plan.recipe.launch.style == "hydra":
        yield from map(Finding, hydra_problems([text for command in commands for text in command.overrides]))
    for run in plan.runs:
        for start in wanted_starts(plan, run):
            problems = _problems_of_start(plan, run, start)
            yield from (Finding(f"In {start.title}: {problem}") for problem in problems)


def _problems_of_start(plan: Plan, run: Run, start: WantedStart) -> list[str]:
    if not start.overrides or start.if_one_differs:
        return []
    launch = plan.recipe.launch
    problems = override_problems(launch, start.overrides)
    if launch.style == "hydra":
        problems += hydra_problems(start.overrides)
    try:
        with_overrides(plan, run, start.overrides)
    except InputError as error:
        problems += error.problems
    return problems


def dataset_key(inputs: Inputs) -> Iterator[Finding]:
    """Refuse a dataset that is needed and not named, or that is named and cannot reach the trainer."""
    if inputs.has_dataset:
        if not (layout_of(inputs.layout).has_clips or inputs.origin.path or inputs.origin.repo):
            yield Finding(NO_FILES)
        return
    named = inputs.plan.settings.dataset
    cause = f"recipe {inputs.plan.recipe.name} has no `dataset` section"
    remedy = "Give the recipe a section such as `dataset: {layout: files}`"
    if not inputs.passes_data_root:
        remedy += ", and hand `{{ data_root }}` to the trainer"
    if named.has_source:
        yield Finding(
            f"`dataset` in the config would not reach the trainer: {cause}. {remedy}; or remove that key."
        )
    elif inputs.passes_data_root:
        yield Finding(f"`data_root` is empty in the job: {cause}. {remedy}.", blocks=False)
    elif named.node_local:
        yield Finding(f"`dataset` in the config is not used: {cause}. {remedy}.", blocks=False)


def clips(inputs: Inputs, runs: list[Run]) -> Iterator[Finding]:
    """Check that the staged dataset has what the runs need, and pass on what its audit found."""
    record, request = inputs.dataset, inputs.dataset_request
    if record is None or request is None or not runs:
        return
    if record.audit and record.audit.unrepaired:
        faults, page = counted(record.audit.unrepaired, "fault"), request.records / record.audit.page
        yield Finding(f"The dataset has {faults} that staging left. See {page}.", blocks=False)
    layout = layout_of(inputs.layout)
    if not inputs.dataset_lacks and (problem := layout.training_problem(state.root(request, record))):
        yield Finding(problem)
    if unreadable := [codec for codec in record.kept_codecs if codec in inputs.layout.cannot_decode]:
        yield Finding(
            f"The dataset has videos in {' and '.join(unreadable)}, which the trainer cannot decode. "
            "Set `dataset.transcode: true`."
        )
    if layout.has_clips:
        for run in runs:
            yield from _too_few_clips(inputs, run, record.clips)
            yield from too_few_shards(inputs.plan, run, record)


def too_few_shards(plan: Plan, run: Run, record: DatasetRecord) -> Iterator[Finding]:
    """Refuse fewer shards than data-parallel ranks, and warn of fewer than their loaders' workers."""
    shards, ranks = plan.recipe.dataset.shards, run.shape.dp
    if shards is None or record.frames is None:
        return
    context = experiment_context(plan.recipe, plan.settings, run.experiment, run.shape)
    context |= {"clips": record.clips, "frames": record.frames}
    count = int(render_number(shards.count, context))
    readers = ranks * max(1, int(render_number(shards.workers, context)))
    if count >= readers:
        return
    found = f"{run.title}: the trainer makes {counted(count, 'shard')} of the dataset"
    remedy = render(shards.remedy, context | {"readers": readers})
    if count < ranks:
        yield Finding(f"{found}, so some of its {ranks} ranks would read the same batches. {remedy}")
    else:
        yield Finding(
            f"{found}, so some of its {readers} loader workers repeat another's. {remedy}", blocks=False
        )


def _too_few_clips(inputs: Inputs, run: Run, usable: int) -> Iterator[Finding]:
    section, gpus = inputs.layout, run.shape.gpus
    overridden = given_values(inputs.plan.recipe, inputs.plan.settings, run.experiment)
    batch_size = overridden.get(section.batch_key or "", "")
    if batch_size.isdecimal():
        section = section.model_copy(update={"batch_per_rank": max(1, int(batch_size))})
    needed = section.clips_needed(run.shape.dp, gpus)
    if usable < needed:
        remedy = "Add clips" if inputs.origin.path or inputs.origin.repo else "Raise `dataset.generate.clips`"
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
    not_refused = [
        run for run, error in zip(runs, errors, strict=True) if not error or error[0] == _CANNOT_CHECK_HERE
    ]
    yield from _composition_of_starts(inputs.plan, not_refused, places)
    yield from _preparation(inputs.plan, not_refused, places)


def _composition_of_starts(plan: Plan, runs: list[Run], places: Derived) -> Iterator[Finding]:
    """Check further starts once for each experiment. A ref may be older than a twin's setting."""
    starts = {
        (start.title, run.experiment, *start.overrides): with_overrides(plan, run, start.overrides)
        for run in runs
        for start in wanted_starts(plan, run)
        if start.overrides and not start.if_one_differs
    }
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        errors = list(pool.map(lambda changed: _ask_trainer(changed[0], changed[1], places), starts.values()))
    for (title, *_), error in zip(starts, errors, strict=True):
        if error and error[0] != _CANNOT_CHECK_HERE:
            yield Finding(
                f"The trainer refuses the overrides of {title}. Correct them.\n{error[1]}",
                blocks=plan.settings.release_ref is None,
            )


def _preparation(plan: Plan, runs: list[Run], places: Derived) -> Iterator[Finding]:
    """Run `dataset.prepare` now, since what rank 0 writes into its node's copy reaches no other node."""
    multi_node = {run.experiment: run for run in runs if run.shape.nodes > 1}
    if not (
        plan.recipe.dataset.prepare and plan.settings.dataset.node_local and places.data_root and multi_node
    ):
        return
    risk = "Nodes other than the first may then lack files that the trainer writes into the dataset"
    remedy = "Remove `dataset.node_local` to be safe."
    if plan.settings.site.container:
        yield Finding(f"`dataset.prepare` is not run with a container. {risk}. {remedy}", blocks=False)
        return
    for run in multi_node.values():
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
    """Run the recipe's `compose`, or another program with the trainer's arguments.

    Return its exit code and its error message if it fails.
    """
    with owned.temporary_folder() as scratch:
        folder = str(scratch)
        derived = replace(places, output_dir=folder, files_dir=folder, stop_step=plan.stop_step(run))
        command = command_for(plan, run, derived)
        write_files(plan, command, scratch)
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
    if done.returncode == 0:
        return None
    return done.returncode, _error_message(done.stderr or done.stdout)


def _error_message(output: str) -> str:
    """Return the error without its traceback."""
    lines = [line for line in output.splitlines() if line.strip() and "HYDRA_FULL_ERROR" not in line]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    lines = [line for line in lines[frames[-1] :] if not line.startswith("  ")] if frames else lines
    return "\n".join(f"    {line[:300]}" for line in lines[-8:] or ["(it printed nothing)"])
