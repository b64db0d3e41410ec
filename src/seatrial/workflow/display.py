"""The live table of a command on a terminal: the steps that are running, and each run's progress."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from rich.console import ConsoleDimensions, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.report.text import one_line
from seatrial.validation.states import Validation
from seatrial.workflow.engine import RunningRule
from seatrial.workflow.progress import RunProgress, recorded_progress
from seatrial.workflow.step_logs import output_file
from seatrial.workflow.terminal import live_area
from seatrial.workflow.tool_output import last_lines

_TRAINING = "train_runs"
_STAGES = {
    "provision_caches": "provision",
    "stage_environment": "environment",
    "stage_assets": "assets",
    "stage_dataset": "dataset",
    "compare_with_lock": "lock",
    "check_staged": "preflight",
    "write_report": "report",
    "check_gate": "gate",
    "upload": "publish",
}
_COLOURS = {"PASS": "bold green", "FAIL": "bold red", "NOT_RUN": "bold yellow"}
_GAP = 2
_IDLE_FACTOR = 10
"""After taking a snapshot, the display waits this many times as long as that took."""
_LINES_FOR_EACH_RULE = 6
"""A running rule takes two lines, and the rules get a third of the terminal at most."""
_FIXED_LINES = 4
"""A blank line, the header, the count of the other runs and the cursor."""
_FIXED_POINT_LOSSES = (1e-3, 1e5)


class _Row(NamedTuple):
    stage: str
    run: str
    state: str
    step: str = ""
    loss: str = ""
    time_left: str = ""


_HEADER = _Row("Stage", "Run", "State", "Step", "Loss", "Time left")
_DROPPED_FIRST = ("stage", "loss", "time_left", "step")


class Display:
    """Reads the results folder and asks no scheduler, so watching puts no load on a cluster."""

    def __init__(self, validation: Validation, running: Callable[[], list[RunningRule]]) -> None:
        self._validation, self._running = validation, running
        self._runs: list[RunProgress] = []
        self._has_begun = self._is_training = self._snapshot_is_stale = False
        self._next_snapshot = 0.0

    def shown(self) -> AbstractContextManager[None]:
        return live_area(self._render, self._take_line)

    def _take_line(self, line: Text) -> Text:
        # The watcher prints a line whenever it submits a run or has its verdict.
        self._snapshot_is_stale = self._is_training
        return _coloured(line)

    def _render(self, size: ConsoleDimensions) -> RenderableType:
        rules = self._running()
        self._has_begun |= bool(rules)
        if not self._has_begun:
            return Group()
        if not self._is_training and any(rule.name.endswith(_TRAINING) for rule in rules):
            self._is_training = self._snapshot_is_stale = True
        with suppress(InputError, OSError):  # an attempt's folder may be half written; it is read again soon
            self._update_runs()
        return table(rules, self._runs, size)

    def _update_runs(self) -> None:
        if self._snapshot_is_stale and (start := time.monotonic()) >= self._next_snapshot:
            self._snapshot_is_stale = False
            try:
                self._validation = Validation(Inputs(self._validation.plan))
            except (InputError, OSError):
                self._snapshot_is_stale = True
            self._next_snapshot = time.monotonic() + _IDLE_FACTOR * (time.monotonic() - start)
        self._runs = list(map(recorded_progress, self._validation.all_runs))


def table(rules: list[RunningRule], runs: list[RunProgress], size: ConsoleDimensions) -> RenderableType:
    """Return the table, with as many columns and runs as fit. Training and failed runs are kept first."""
    rules = [rule for rule in rules if not rule.name.endswith(_TRAINING)]
    rules = rules[: size.height // _LINES_FOR_EACH_RULE]
    notes = [line for rule in rules for line in _latest_output(rule)]
    room = max(size.height - len(rules) - len(notes) - _FIXED_LINES, 1)
    kept = {run.run for run in sorted(runs, key=_urgency)[:room]}
    rows = [_HEADER, *map(_rule_row, rules), *(_run_row(run) for run in runs if run.run in kept)]
    if rest := Counter(run.state.split()[0] for run in runs if run.run not in kept):
        counts = ", ".join(f"{count} {state}" for state, count in rest.most_common())
        notes.insert(0, f"and {rest.total()} more: {counts}")
    dimmed = (Text(note, style="dim", no_wrap=True, overflow="ellipsis") for note in notes)
    return Group("", _grid(rows, size.width), *dimmed)


def _grid(rows: list[_Row], width: int) -> Table:
    widths = {name: max(len(getattr(row, name)) for row in rows) + _GAP for name in _Row._fields}
    for name in _DROPPED_FIRST:
        if sum(widths.values()) - _GAP > width:
            del widths[name]
    grid = Table.grid(*(Column(no_wrap=True) for _ in widths), padding=(0, _GAP))
    for row in rows:
        if "stage" not in widths:
            row = row._replace(run=row.run or row.stage)
        cells = (_coloured(Text(getattr(row, name))) for name in widths)
        grid.add_row(*cells, style="dim" if row == _HEADER else None)
    return grid


def _urgency(run: RunProgress) -> tuple[bool, bool, bool]:
    """Sort the runs that train first, then those that failed, then those that are submitted."""
    return not (run.under_way and run.iters), not run.state.startswith("FAIL"), not run.under_way


def _stage(rule: RunningRule) -> str:
    # A module's rules may have a prefix.
    return next((stage for name, stage in _STAGES.items() if rule.name.endswith(name)), rule.name)


def _latest_output(rule: RunningRule) -> list[str]:
    lines = last_lines(output_file(rule.log_file), 1) if rule.log_file else []
    return [f"{_stage(rule)}: {one_line(Text.from_ansi(line).plain)}" for line in lines]


def _rule_row(rule: RunningRule) -> _Row:
    return _Row(_stage(rule), rule.run or "", f"running {_clock(time.time() - rule.started)}")


def _run_row(run: RunProgress) -> _Row:
    return _Row(
        stage="train",
        run=run.run,
        state=run.state,
        step=f"{run.iters}/{run.floor}" if run.job_id else "",
        loss="" if run.loss is None else _loss(run.loss),
        time_left="" if run.seconds_left is None else _clock(run.seconds_left),
    )


def _loss(loss: float) -> str:
    smallest, largest = _FIXED_POINT_LOSSES
    return f"{loss:.4f}" if smallest <= abs(loss) < largest else f"{loss:.3g}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{rest:02d}" if hours else f"{minutes}:{rest:02d}"


def _coloured(text: Text) -> Text:
    for verdict, style in _COLOURS.items():
        text.highlight_regex(rf"\b{verdict}\b", style)
    return text
