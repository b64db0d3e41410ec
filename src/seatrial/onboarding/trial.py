"""Running a command briefly in the workspace, under the probe and the observer."""

import json
import os
import re
import subprocess
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.explanation import explain_logs
from seatrial.diagnosis.wording import shown
from seatrial.errors import InputError
from seatrial.job.processes import kill_descendants
from seatrial.logs.steps import StepReader
from seatrial.onboarding.observations import Event, Observed, find_trainer, read_observed
from seatrial.onboarding.step_lines import StepLines, read_step_lines
from seatrial.onboarding.workspace import Workspace
from seatrial.probe import HOOK
from seatrial.runs.probe import ProbeOptions, Process, read_ranks

HOOKS = [str(HOOK), str(Path(__file__).with_name("hook"))]
_A_LOSS = re.compile(r"\d\D+\d\.\d")
_TICK = 0.2


@dataclass(frozen=True)
class Patience:
    """A trial that does not end by itself is stopped when it has had both its steps and its seconds."""

    steps: int
    seconds: float
    """From the first step on."""
    limit: float
    """The most seconds in all."""
    until_saved: bool = False
    """Whether to stop sooner, once it has gone on from a save."""


@dataclass
class Trial:
    log: Path
    exit_code: int | None
    """None if it was stopped."""
    seconds: float
    processes: list[Observed]
    trainer: Observed | None
    rank: Process | None
    """What the probe saw of the first rank, if that trained with torch."""
    files: dict[Path, int]
    """The sizes of the files that it wrote and left."""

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
        """How far it came by each count that a trainer may keep."""
        return [self.lines.iters, *([self.rank.updates, self.rank.backwards] if self.rank else [])]

    @property
    def world(self) -> int:
        given = self.trainer.variables.get("WORLD_SIZE", "") if self.trainer else ""
        return self.rank.world if self.rank else int(given) if given.isdecimal() else 1

    def events(self, kind: str) -> list[Event]:
        return [event for each in self.processes if not each.launcher for event in each.events[kind]]

    def paths(self, kind: str) -> set[Path]:
        return {Path(event["path"]) for event in self.events(kind)}

    @cached_property
    def first_writes(self) -> dict[Path, Event]:
        return {Path(event["path"]): event for event in reversed(self.events("write"))}

    def steps_at(self, write: Event) -> tuple[int, int]:
        """Return the logged steps and the updates that had been made when a file was written."""
        before = (
            [each for each in self.rank.events["update"] if each["time"] <= write["time"]]
            if self.rank
            else []
        )
        return self.lines.iters_at(write["logged"]), before[-1]["updates"] + 1 if before else 0

    def failure(self) -> list[str]:
        """Say why it failed, with the log's last lines, or return nothing."""
        text = self.log.read_bytes()[-4000:].decode(errors="replace")
        found = explain_logs([self.log]) if text.strip() else None
        if not (self.exit_code or (found and found.cause == "nonfinite_loss")):
            return []
        if found and found.cause:
            return [found.summary, *(f"    {line}" for line in found.evidence[-6:])]
        return [f"It exited with code {self.exit_code}.", *self.last_lines()]

    def last_lines(self) -> list[str]:
        lines = self.log.read_bytes()[-4000:].decode(errors="replace").splitlines()
        return [f"    {shown(line, 300)}" for line in lines if line.strip()][-6:]


def run_trial(workspace: Workspace, words: list[str], variables: dict[str, str], patience: Patience) -> Trial:
    """Run a command in the workspace's copy. Nothing that it started is left running."""
    folder = workspace.scratch / f"trial-{time.monotonic_ns()}"
    log, observed, probe = folder / "log", folder / "observed", folder / "probe"
    observed.mkdir(parents=True)
    ProbeOptions(training=True).save(probe / "options.json")
    options = {
        "folder": str(observed),
        "log": str(log),
        "scratch": str(workspace.scratch),
        "copy": str(workspace.copy),
        "original": str(workspace.release.resolve()),
        "ignored": [str(folder), str(workspace.tmp), "/dev/", "/proc/"],
        "hooks": HOOKS,
    }
    ours = {
        "SEATRIAL_OBSERVER": json.dumps(options),
        "SEATRIAL_PROBE": str(probe),
        "PYTHONPATH": os.pathsep.join(filter(None, [*HOOKS, variables.get("PYTHONPATH")])),
    }
    before, began = _sizes_and_times(workspace), time.monotonic()
    with log.open("ab") as output:
        try:
            process = subprocess.Popen(
                words,
                cwd=workspace.cwd,
                env=variables | ours,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"{words[0]} cannot be run: {error.strerror}. "
                "Activate the trainer's environment, or give the program's path."
            ) from None
    try:
        exit_code = _follow(process, folder, patience)
    finally:
        kill_descendants()
        process.wait()
    seconds, processes = time.monotonic() - began, read_observed(observed)
    trainer = find_trainer(processes, _trained(probe))
    changed = [path for path, stamp in _sizes_and_times(workspace).items() if before.get(path) != stamp]
    # The trainer may also have written outside the workspace.
    changed += [
        Path(event["path"]) for each in processes if not each.launcher for event in each.events["write"]
    ]
    files = {path: path.stat().st_size for path in changed if path.is_file()}
    return Trial(log, exit_code, seconds, processes, trainer, _first_rank(probe), files)


def _trained(probe: Path) -> set[int]:
    """Return the ids of the processes that the probe saw training. Its files are named after them."""
    files = [path for path in probe.glob("*.jsonl") if b'"training"' in path.read_bytes()]
    return {int(path.name.partition("-")[0]) for path in files}


def _first_rank(probe: Path) -> Process | None:
    return next(iter(read_ranks(probe, first_only=True)), None)


def _follow(process: subprocess.Popen[bytes], folder: Path, patience: Patience) -> int | None:
    reader, began, stepping_since, like_losses = StepReader(LogFormat()), time.monotonic(), None, 0
    with (folder / "log").open(errors="replace") as lines:
        while process.poll() is None:
            time.sleep(_TICK)
            for line in lines.readlines(1 << 20):
                reader.feed(line[:2000], "out")
                like_losses += bool(_A_LOSS.search(line[:200]))
            rank, now = _first_rank(folder / "probe"), time.monotonic()
            # Without torch and a known format, lines with two numbers are the only sign of steps.
            steps = (rank.updates or rank.backwards) if rank else reader.iters or like_losses // 4
            stepping_since = stepping_since or (now if steps else None)
            seconds = now - (stepping_since or now)
            enough = seconds > patience.seconds * (1 if steps >= patience.steps else 10) and steps >= 3
            saves = rank.events["save"] if rank and patience.until_saved else []
            if (
                enough
                or any(0 < each["updates"] < steps - 1 for each in saves)
                or now - began > patience.limit
            ):
                return process.poll()
    return process.returncode


def _sizes_and_times(workspace: Workspace) -> dict[Path, tuple[int, int]]:
    found = {}
    for top in (workspace.copy, workspace.outputs):
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
            for path in (Path(parent, name) for name in names):
                status = path.lstat()
                found[path] = (status.st_size, status.st_mtime_ns)
    return found
