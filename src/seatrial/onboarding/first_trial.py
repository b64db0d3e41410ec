"""The trial of the user's own command, which shows what the trainer is and how it is started."""

import glob
import os
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from seatrial.errors import InputError
from seatrial.onboarding.checkpoints import is_state
from seatrial.onboarding.hints import looks_like_output
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.trial import HOOKS, Patience, Trial, run_trial
from seatrial.onboarding.workspace import Workspace

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OF_LAUNCHERS = re.compile(
    r"(LOCAL_|GROUP_|ROLE_|CROSS_|NODE_)?(RANK|WORLD_SIZE|SIZE|NAME)|CUDA_VISIBLE_DEVICES|OMP_NUM_THREADS"
    r"|(MASTER|TORCHELASTIC|SEATRIAL|SLURM|OMPI|PMIX?|KMP|PYENV|CONDA|UV|LC|MAKE|TORCHINDUCTOR)_?.*|MFLAGS"
    r"|TORCH_NCCL_ASYNC_ERROR_HANDLING|(OLD)?PWD|SHLVL|_|(PYTHON)?PATH|VIRTUAL_ENV.*|PS1|TMPDIR|HOME|USER"
)
LIVE_RICH = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "200"}
"""Without these, Rich draws a bar in a file only when it is done, and breaks its lines."""
_OF_FRAMEWORKS = ("ACCELERATE_", "DS_")


@dataclass(frozen=True)
class FirstTrial:
    trial: Trial
    trainer: Observed
    inherited: dict[str, str]
    """The variables that every trial starts from."""
    patience: Patience

    @property
    def launcher(self) -> str | None:
        """What gave the ranks of a torch trainer their numbers, if the trainer did not start them itself."""
        processes = self.trial.processes
        if "RANK" not in self.trainer.variables or not any(each.uses("torch") for each in processes):
            return None
        return next((each.launcher for each in processes if each.launcher), "your launcher")

    @property
    def variables(self) -> dict[str, str]:
        """Those that the command set for the trainer, and those of the user's that the trainer reads."""
        read = {event["name"] for event in self.trainer.events["variable"]}
        return {
            name: value
            for name, value in self.trainer.variables.items()
            if value != self.inherited.get(name) or name in read or name.startswith(_OF_FRAMEWORKS)
            if not _OF_LAUNCHERS.fullmatch(name) and re.fullmatch(r"[A-Za-z_]\w*", name)
        }

    @property
    def python_path(self) -> list[str]:
        entries = self.trainer.variables.get("PYTHONPATH", "").split(os.pathsep)
        return [entry for entry in entries if entry and entry not in HOOKS]


def run_first_trial(workspace: Workspace, command: list[str], seconds: float) -> FirstTrial:
    """Run the command as it was given, but for where it writes. Raises InputError if it does not train."""
    inherited, patience = _inherited(workspace), Patience(12, 4, seconds)

    def run(stale: set[Path]) -> Trial:
        inside = {path for path in stale if path.is_relative_to(workspace.copy)}
        workspace.left_out = {path.relative_to(workspace.copy) for path in inside}
        assigned, words = _redirected(command, workspace, stale)
        workspace.reset()
        return run_trial(workspace, words, inherited | assigned, patience)

    trial = run(set())
    if stale := _left_by_an_earlier_run(trial, workspace):
        print("It may have found the output of an earlier run. Running it again without that.", flush=True)
        afresh = run(stale)
        trial = afresh if _trains(afresh) else run(set()) if _trains(trial) else trial
    _require_training(trial, workspace, seconds)
    assert trial.trainer
    folder = Path(trial.trainer.start["folder"])
    workspace.workdir = (
        folder.relative_to(workspace.copy) if folder.is_relative_to(workspace.copy) else Path()
    )
    return FirstTrial(trial, trial.trainer, inherited, patience)


def _trains(trial: Trial) -> bool:
    return not trial.exit_code and (trial.steps > 0 or any(map(is_state, trial.files)))


def _inherited(workspace: Workspace) -> dict[str, str]:
    variables = {name: workspace.into_copy(value) for name, value in os.environ.items()}
    variables |= {"PYTHONUNBUFFERED": "1", "WANDB_MODE": "disabled", "GIT_OPTIONAL_LOCKS": "0"}
    variables |= {"TMPDIR": str(workspace.tmp), "PWD": str(workspace.copy)} | LIVE_RICH
    # An environment inside the release would get its bytecode there.
    if any(workspace.release.glob("*/pyvenv.cfg")):
        variables["PYTHONPYCACHEPREFIX"] = str(workspace.scratch / "bytecode")
    return variables


def _redirected(
    command: list[str], workspace: Workspace, stale: set[Path]
) -> tuple[dict[str, str], list[str]]:
    """Return the variables that a command begins with, and its words, with paths led into the workspace."""
    words = command[1:] if command[0] == "env" and _ASSIGNMENT.fullmatch("".join(command[1:2])) else command
    count = len(list(takewhile(_ASSIGNMENT.fullmatch, words)))
    if count == len(words):
        raise InputError("The command only sets variables. Add the program that trains.")
    moved = []
    for index, word in enumerate(map(workspace.into_copy, words)):
        key, equals, value = word.partition("=") if re.match(r"[\w.+-]+=", word) else ("", "", word)
        name = key or (words[index - 1] if index and words[index - 1].startswith("-") else "")
        if index != count and _may_be_output(name, value, workspace, stale):
            value = workspace.stand_in(value)
        moved.append(f"{key}{equals}{value}")
    return dict(word.split("=", 1) for word in moved[:count]), moved[count:]


def _may_be_output(name: str, value: str, workspace: Workspace, stale: set[Path]) -> bool:
    """Tell whether an argument is a path outside the copy that a trial had better not write to."""
    if not value.startswith(("/", "~", "../")) or ":" in value or len(value) > 1000:
        return False
    path = Path(os.path.normpath(workspace.release.resolve() / os.path.expanduser(value)))  # noqa: PTH111
    if path.is_relative_to(workspace.scratch) or path.is_relative_to("/dev"):
        return False
    # A path that is not there may be the start of the names of data files.
    is_new = not any(path.iterdir() if path.is_dir() else path.parent.glob(f"{glob.escape(path.name)}*"))
    return (is_new and not glob.has_magic(value)) or looks_like_output(name) or path.resolve() in stale


def _left_by_an_earlier_run(trial: Trial, workspace: Workspace) -> set[Path]:
    """Return the folders with checkpoints that the trainer went on from, or that were in its way."""
    read = {path.resolve() for path in trial.paths("read") if is_state(path) and path.exists()}
    if _trains(trial):
        saved = {folder for path in trial.files if is_state(path) for folder in path.parents[:2]}
        saved -= {workspace.copy, *workspace.copy.parents}
        read = {path for path in read if path in trial.files or saved & {*path.parents[:2]}}
    else:
        read |= {Path(event["path"]).resolve() for event in trial.events("write") if event["folder"]}
    arguments = trial.trainer.arguments if trial.trainer else []
    named = {workspace.located(word.rpartition("=")[2]) for word in arguments if len(word) < 250}
    tops = {workspace.copy / path.name for path in workspace.release.iterdir()}
    outside = {path for path in named if not path.is_relative_to(workspace.scratch)}
    code = [Path(file) for each in trial.processes for file in each.modules]
    return {
        place
        for place in (tops | outside) & {place for path in read for place in [path, *path.parents]}
        if not any(file.is_relative_to(place) for file in code)
    }


def _require_training(trial: Trial, workspace: Workspace, seconds: float) -> None:
    if trial.exit_code and (refused := trial.paths("refused")):
        raise InputError(
            f"The command writes to {min(refused)}, and a trial leaves {workspace.release} untouched. "
            "Give it an output folder on its command line."
        )
    if failure := trial.failure():
        raise InputError(
            f"The command does not train. {failure[0]}", *failure[1:], "Put that right, and run this again."
        )
    if trial.trainer is None:
        raise InputError(
            "The command started no Python script that Seatrial could watch. Give the trainer's own command, "
            "with no container around it, no `python -I` or `-c`, and no script that replaces PYTHONPATH.",
            *trial.last_lines(),
        )
    if not _trains(trial):
        how = "ended" if trial.finished else f"ran for {seconds:.0f} s"
        remedy = "Give a command that trains." if trial.finished else "If it needs longer, raise --timeout."
        raise InputError(f"The command {how} with no training step to be seen. {remedy}", *trial.last_lines())
