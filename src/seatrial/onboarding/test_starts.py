"""A test start: running a command briefly in the workspace, confined, under the probe and its observer."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seatrial import owned
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.explanation import explain_logs
from seatrial.diagnosis.wording import shown
from seatrial.errors import InputError
from seatrial.job.processes import kill_descendants
from seatrial.logs.steps import StepReader
from seatrial.onboarding.checkpoint_files import is_state
from seatrial.onboarding.observations import Observed, find_trainer, programs_in
from seatrial.onboarding.refusals import refused_changes
from seatrial.onboarding.step_lines import StepLines, read_step_lines
from seatrial.onboarding.workspace import Workspace
from seatrial.probe import HOOK, schema
from seatrial.runs.probe import Kind, Process, read_processes, read_ranks, save_options, training_ranks

_POLL_SECONDS = 0.2
_MOST_REPEATS = 8
"""How often a command is started again because a write was refused."""
_TAIL_BYTES, _TAIL_LINES = 20_000, 6
_LIKE_A_STEP_LINE = re.compile(r"\d\D+\d\.\d")
_SUCH_LINES_IN_A_STEP = 4
"""Without torch and a known format, lines with two numbers are the only sign of steps. Not all are steps."""


@dataclass(frozen=True)
class Patience:
    """When to stop a test start that does not end by itself.

    What it must show is counted in steps, so that a slow machine sees the same as a quick one.
    """

    steps: int
    seconds: float
    """From the first step on. A quick trainer goes on for this long, and so shows more."""
    limit: float
    """The most seconds in all."""
    until_saved: bool = False
    """Whether to stop sooner, once it has gone on from a save."""


@dataclass
class TestStart:
    """What a test start did."""

    log: Path
    exit_code: int | None
    """None if it was stopped."""
    seconds: float
    programs: list[Observed]
    rank: Process | None
    """What the probe saw of the first rank, if that trained with torch."""
    files: dict[Path, int]
    """The sizes of the files that it wrote and left."""
    refused: dict[Path, schema.FileAction]

    @cached_property
    def trainer(self) -> Observed | None:
        return find_trainer(self.programs)

    @cached_property
    def lines(self) -> StepLines:
        return read_step_lines(self.log, self.rank.losses if self.rank else [])

    @property
    def finished(self) -> bool:
        return self.exit_code == 0

    @property
    def steps(self) -> int:
        """How far it came, in updates where the probe saw any."""
        return (self.rank and (self.rank.updates or self.rank.backwards)) or self.lines.iters

    @property
    def totals(self) -> list[int]:
        """How far it came by each count that a trainer may use: logged steps, updates and backward passes."""
        return [self.lines.iters, *([self.rank.updates, self.rank.backwards] if self.rank else [])]

    @property
    def world(self) -> int:
        if self.rank:
            return self.rank.world
        given = self.trainer.variables.get("WORLD_SIZE", "") if self.trainer else ""
        return int(given) if given.isdecimal() else 1

    @property
    def saved_state(self) -> bool:
        return any(map(is_state, self.files))

    def all(self, kind: type[Kind]) -> list[Kind]:
        """Return the records of all programs but the launchers."""
        return [record for program in self.programs if not program.launcher for record in program.all(kind)]

    @cached_property
    def files_read(self) -> set[Path]:
        return {Path(record.path) for record in self.all(schema.FileOpened)}

    @cached_property
    def writes(self) -> list[schema.FileChanged]:
        return [record for record in self.all(schema.FileChanged) if not record.refused]

    @property
    def folders_made(self) -> set[Path]:
        return {Path(write.path) for write in self.writes if write.action == "mkdir"}

    @cached_property
    def first_writes(self) -> dict[Path, schema.FileChanged]:
        return {Path(write.path): write for write in reversed(self.writes)}

    def steps_at(self, write: schema.FileChanged) -> tuple[int, int]:
        """Return the logged steps and the updates that had been made when a file was written."""
        updates = self.rank.all(schema.Update) if self.rank else []
        made = max((update.updates + 1 for update in updates if update.time <= write.time), default=0)
        return self.lines.iters_at(write.logged), made

    def failure(self) -> list[str]:
        """Say why it failed, with the log's last lines, or return nothing."""
        found = explain_logs([self.log]) if _tail(self.log).strip() else None
        if not (self.exit_code or (found and found.cause == "nonfinite_loss")):
            return []
        if found and found.cause:
            return [found.summary, *(f"    {line}" for line in found.evidence[-_TAIL_LINES:])]
        return [f"It exited with code {self.exit_code}.", *self.last_lines()]

    def last_lines(self) -> list[str]:
        lines = [line for line in _tail(self.log).splitlines() if line.strip()]
        return [f"    {shown(line, 300)}" for line in lines[-_TAIL_LINES:]]


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace")


def run_test_start(
    workspace: Workspace,
    words: list[str],
    variables: dict[str, str],
    patience: Patience,
    prepare: Callable[[], None] = lambda: None,
) -> TestStart:
    """Run a command in a fresh workspace, and again while a refused write can be given a stand-in.

    `prepare` is called in each fresh workspace. Nothing that the command started is left running.
    """
    for _ in range(_MOST_REPEATS):
        workspace.reset()
        prepare()
        redirected = {name: workspace.redirect(value) for name, value in variables.items()}
        start = _run_once(workspace, [*map(workspace.redirect, words)], redirected, patience)
        if start.saved_state and not start.exit_code:
            break
        texts = [*words, *variables.values()]
        given_room = [
            path for path, action in start.refused.items() if workspace.make_room(path, action, texts)
        ]
        if not given_room:
            break
        path = workspace.as_the_user_knows(str(given_room[0]))
        print(f"It may not change {shown(path)}. Running it again with a stand-in.", flush=True)
    return start


def _run_once(
    workspace: Workspace, words: list[str], variables: dict[str, str], patience: Patience
) -> TestStart:
    _require_program(words[0], variables, workspace)
    folder = workspace.scratch / f"start-{time.monotonic_ns()}"
    log, probe = folder / "log", folder / "probe"
    observer = schema.ObserverOptions(
        release=str(workspace.release.resolve()),
        copy=str(workspace.copy),
        scratch=str(workspace.scratch),
        ignored=[str(folder), str(workspace.tmp)],
        log=str(log),
    )
    save_options(probe, schema.Options(training=True, observer=observer))
    search_path = os.pathsep.join(filter(None, [str(HOOK), variables.get("PYTHONPATH")]))
    before, began = _sizes_and_times(workspace), time.monotonic()
    with owned.open_in_place(log) as output:
        process = subprocess.Popen(
            workspace.confine(words),
            cwd=workspace.cwd,
            env=variables | {"SEATRIAL_PROBE": str(probe), "PYTHONPATH": search_path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        exit_code = _follow(process, log, probe, patience)
    finally:
        kill_descendants()
        process.wait()
    seconds, processes = time.monotonic() - began, read_processes(probe)
    programs = programs_in(processes)
    changes = [change for program in programs for change in program.all(schema.FileChanged)]
    rank = next((rank for rank in training_ranks(processes) if rank.rank == 0), None)
    refused = refused_changes(changes, _tail(log) if exit_code else "", workspace)
    start = TestStart(log, exit_code, seconds, programs, rank, {}, refused)
    changed = [path for path, stamp in _sizes_and_times(workspace).items() if before.get(path) != stamp]
    changed += [Path(write.path) for write in start.writes]  # some may be in a cache
    # A link, such as `last`, is no file of its own.
    start.files = {path: path.stat().st_size for path in changed if path.is_file() and not path.is_symlink()}
    return start


def _require_program(program: str, variables: dict[str, str], workspace: Workspace) -> None:
    name = str(workspace.cwd / program) if "/" in program else program
    folders = [str(workspace.cwd / folder) for folder in os.get_exec_path(variables)]
    if not shutil.which(name, path=os.pathsep.join(folders)):
        raise InputError(
            f"{shown(workspace.as_the_user_knows(program), 200)} cannot be run: no such program was found, "
            "or it is not executable. Activate the trainer's environment, or give the program's path."
        )


def _follow(process: subprocess.Popen[bytes], log: Path, probe: Path, patience: Patience) -> int | None:
    """Wait until the command has ended or shown enough, and return its exit code if it has one.

    The job's own loop cannot do this: it follows a recipe's launch and log format, which are not known yet.
    """
    reader, began = StepReader(LogFormat()), time.monotonic()
    stepping_since, like_steps, steps = None, 0, 0
    with log.open(encoding="utf-8", errors="replace") as lines:
        while process.poll() is None:
            time.sleep(_POLL_SECONDS)
            for line in lines.readlines(1 << 20):
                reader.feed(line[:2000], "out")
                like_steps += bool(_LIKE_A_STEP_LINE.search(line[:200]))
            rank, now = next(iter(read_ranks(probe, first_only=True)), None), time.monotonic()
            logged_steps = reader.iters or like_steps // _SUCH_LINES_IN_A_STEP
            before, steps = steps, (rank.updates or rank.backwards) if rank else logged_steps
            if steps and stepping_since is None:
                stepping_since = now
            saves = rank.all(schema.Save) if rank and patience.until_saved else []
            went_on_from_a_save = any(0 < save.updates < steps - 1 for save in saves)
            # One that makes no more steps may be saving, or on its way out.
            has_its_steps = patience.steps <= before < steps
            is_spent = has_its_steps and now - (stepping_since or now) > patience.seconds
            if is_spent or went_on_from_a_save or now - began > patience.limit:
                return process.poll()
    return process.returncode


def _sizes_and_times(workspace: Workspace) -> dict[Path, tuple[int, int]]:
    found = {}
    for top in (workspace.copy.parent, workspace.outputs):
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
            for path in (Path(parent, name) for name in names):
                status = path.lstat()
                found[path] = (status.st_size, status.st_mtime_ns)
    return found
