"""What the next command would do and why, and what that may cost."""

import shlex
from collections import defaultdict

from seatrial.plan.checks import STEPS_AFTER_RESUME, why_no_resume
from seatrial.plan.further_starts import wanted_starts
from seatrial.plan.matrix import Plan
from seatrial.plan.wanted_start import WantedStart
from seatrial.runs.planning_starts import planner_of
from seatrial.runs.state import RunState
from seatrial.text import counted
from seatrial.validation.retries import failed_by_own_fault, retries_left
from seatrial.validation.states import Validation


def describe(validation: Validation, staging: bool) -> list[str]:
    """Return a line for each step that is due, and then one for the cost."""
    lacks = validation.inputs.lacks if staging else {}
    lines = [f"stage {step}: {problems[0]}" + _more(problems) for step, problems in lacks.items()]
    lines += [
        _what_is_next(state, validation.plan) for state in validation.all_runs if state.action != "done"
    ]
    lines += [
        f"rehearsed {state.run.name}: {state.rehearsal.line}"
        for state in validation.planned
        if state.rehearsal and state.pending
    ]
    lines += [*_resume_trials(validation), *_further_starts(validation)]
    return [*lines, *_never_probed(validation), *_starts_never_planned(validation), cost(validation)]


def _what_is_next(state: RunState, plan: Plan) -> str:
    if state.rehearses:
        return f"rehearse {state.reason}"
    if state.run.evaluates and state.action == "train":
        return f"evaluate the checkpoint of {state.run.evaluates}, as {label(state, plan)}: {state.reason}"
    return f"{state.action} {label(state, plan)}: {state.reason}"


def _resume_trials(validation: Validation) -> list[str]:
    tried = [state.run.name for state in validation.pending if not why_no_resume(state.plan, state.run)]
    if not tried:
        return []
    return [
        f"resume {', '.join(tried)}: a second start and {STEPS_AFTER_RESUME} steps after the training, "
        "in the same time limit, if the trainer can resume; and a third if it keeps its place in the data"
    ]


def _further_starts(validation: Validation) -> list[str]:
    """Say what else the jobs will start. It is inside their time limit, so the cost covers it."""
    runs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for state in validation.pending:
        starts = [] if state.run.evaluates else wanted_starts(state.plan, state.run)
        kinds = [(start.title, _length_of(start)) for start in starts if not start.if_one_differs]
        if more := len(starts) - len(kinds):
            kinds.append(("if a twin differs from the run", f"up to {more} more starts, to find out why"))
        for kind in kinds:
            runs[kind].append(label(state, validation.plan))
    return [f"{title} in {', '.join(names)}: {length}" for (title, length), names in runs.items()]


def _length_of(start: WantedStart) -> str:
    steps = f" of {counted(start.updates, 'step')}" if start.updates else ""
    return f"a further start{steps}, in the same time limit"


def _starts_never_planned(validation: Validation) -> list[str]:
    """Say how to make the further starts that are wanted now, and were not when a stored run was trained."""
    lines = []
    for state in validation.planned:
        if not (state.logs_passed and state.attempts[-1].spec.probed):
            continue
        # A small job of its own makes up for an evaluation.
        wanted = [
            start
            for start in wanted_starts(state.plan, state.run)
            if not (start.command or start.if_one_differs)
        ]
        if titles := [start.title for start in wanted if not planner_of(state.attempts[-1], start)]:
            lines.append(
                f"not measured in {state.run.name}, which was trained without {' and '.join(titles)}: "
                f"`{state.run.retry_command}` trains it again"
            )
    return lines


def _never_probed(validation: Validation) -> list[str]:
    """Say how to measure the checks of runs that were stored without the probe's records."""
    if not validation.plan.settings.checks.need_the_probe:
        return []
    return [
        f"not measured in {state.run.name}, which was trained without the probe: "
        f"`{state.run.retry_command}` trains it again"
        for state in validation.planned
        if state.from_logs and state.from_logs.verdict == "PASS" and not state.attempts[-1].spec.probed
    ]


def own_faults(validation: Validation, options: list[str]) -> list[str]:
    """Name the runs that Seatrial's own fault has failed, and the command that trains them again.

    `options` are those that name the config, if it is not the last command's.
    """
    names = [label(state, validation.plan) for state in failed_by_own_fault(validation.all_runs)]
    if not names:
        return []
    command = shlex.join(["seatrial", "retry", "--own-faults", *options])
    return [f"{', '.join(names)} failed by Seatrial's own fault. To train again: `{command}`"]


def label(state: RunState, plan: Plan | None) -> str:
    """Return a run's name, with its commit unless that is the plan's own."""
    ref = state.plan.settings.release_ref
    if ref is None or (plan and ref == plan.settings.release_ref):
        return state.run.name
    return f"{state.run.name} at {ref[:12]}"


def most_gpu_hours(validation: Validation) -> float:
    """Return the most that the next command may cost, with every retry and further run counted."""
    hours = sum(
        state.plan.most_gpu_hours(state.run) * (1 + retries_left(state)) for state in validation.pending
    )
    hours += validation.checking.most_gpu_hours(validation.planned)
    return min(hours, validation.plan.settings.max_gpu_hours or hours)


def cost(validation: Validation) -> str:
    if not validation.pending:
        return "Nothing to train: 0 GPU-hours."
    plan = validation.plan
    on_cpu = " (counting each CPU rank as a GPU; no GPU is used)" if plan.device == "cpu" else ""
    return f"At most {most_gpu_hours(validation):,.1f} GPU-hours, at {plan.minutes} minutes a run{on_cpu}."


def _more(problems: list[str]) -> str:
    return f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
