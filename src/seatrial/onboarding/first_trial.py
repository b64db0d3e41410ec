"""The trial of the user's own command, which shows what the trainer is and how it is started."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from seatrial.errors import InputError
from seatrial.onboarding.hints import looks_like_output
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.outputs import is_state
from seatrial.onboarding.trial import HOOKS, Patience, Trial, run_trial
from seatrial.onboarding.workspace import Workspace

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OF_LAUNCHERS = re.compile(
    r"(LOCAL_|GROUP_|ROLE_|CROSS_|NODE_)?(RANK|WORLD_SIZE|SIZE|NAME)|CUDA_VISIBLE_DEVICES|OMP_NUM_THREADS"
    r"|(MASTER|TORCHELASTIC|SEATRIAL|SLURM|OMPI|PMIX?|KMP|PYENV|CONDA|UV|LC|MAKE|TORCHINDUCTOR)_?.*|MFLAGS"
    r"|TORCH_NCCL_ASYNC_ERROR_HANDLING|(OLD)?PWD|SHLVL|_|(PYTHON)?PATH|VIRTUAL_ENV.*|PS1|TMPDIR|HOME|USER"
)
_OF_FRAMEWORKS = ("ACCELERATE_", "DS_")


@dataclass(frozen=True)
class FirstTrial:
    trial: Trial
    trainer: Observed
    inherited: dict[str, str]
    """The variables that every trial starts from."""
    redirected: dict[str, str]
    """The paths that the user gave, by those in the workspace that took their place."""

    @property
    def launcher(self) -> str | None:
        """The launcher that gave each rank its number, if the trainer did not start them itself."""
        names = [each.launcher for each in self.trial.processes if each.launcher]
        return (names or ["a launcher"])[0] if "RANK" in self.trainer.variables else None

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
    inherited, words = (
        _inherited(workspace),
        command[command[:1] == ["env"] and "=" in "".join(command[1:2]) :],
    )
    assigned = {}
    while words and (match := _ASSIGNMENT.fullmatch(words[0])):
        assigned[match[1]], words = workspace.into_copy(match[2]), words[1:]
    if not words:
        raise InputError("The command only sets variables. Add the program that trains.")
    stale: set[Path] = set()
    while True:
        workspace.reset()
        redirected: dict[str, str] = {}
        moved = [f"{name}={value}" for name, value in assigned.items()] + words
        moved = _redirect(moved, workspace, stale, redirected, program=len(assigned))
        variables = inherited | dict(word.split("=", 1) for word in moved[: len(assigned)])
        trial = run_trial(workspace, moved[len(assigned) :], variables, Patience(12, 4, seconds))
        if (
            (trial.steps > 1 and not trial.exit_code)
            or stale
            or not (stale := _left_by_earlier_runs(trial, workspace))
        ):
            break
        print("It found the output of an earlier run. Running it again without that.", flush=True)
        workspace.left_out = {
            path.relative_to(workspace.copy) for path in stale if path.is_relative_to(workspace.copy)
        }
    _require_training(trial, workspace, seconds)
    assert trial.trainer
    return FirstTrial(trial, trial.trainer, inherited, redirected)


def _inherited(workspace: Workspace) -> dict[str, str]:
    variables = {
        name: value for name, value in os.environ.items() if name not in ("RANK", "LOCAL_RANK", "WORLD_SIZE")
    }
    variables = {
        name: workspace.into_copy(value) if name != "PATH" else value for name, value in variables.items()
    }
    ours = {"PYTHONUNBUFFERED": "1", "WANDB_MODE": "disabled", "TMPDIR": str(workspace.tmp)}
    # An environment inside the release would get its bytecode there.
    if any(workspace.release.glob("*/pyvenv.cfg")):
        ours["PYTHONPYCACHEPREFIX"] = str(workspace.scratch / "bytecode")
    return variables | ours | {"PWD": str(workspace.copy), "GIT_OPTIONAL_LOCKS": "0"}


def _redirect(
    words: list[str], workspace: Workspace, stale: set[Path], redirected: dict[str, str], program: int
) -> list[str]:
    """Keep a trial from writing over the user's own outputs, as far as they can be told beforehand."""
    result = []
    for index, word in enumerate(words):
        key, equals, value = word.rpartition("=")
        name = key or (words[index - 1] if index and words[index - 1].startswith("-") else "")
        value = workspace.into_copy(value) if index != program or not _is_in_environment(word) else value
        path = Path(os.path.realpath(workspace.copy / os.path.expanduser(value)))  # noqa: PTH111
        is_outside = index != program and len(value) < 250 and not path.is_relative_to(workspace.copy)
        is_new = not path.exists() or (path.is_dir() and not any(path.iterdir())) if is_outside else False
        if (
            is_outside
            and not path.is_relative_to("/dev")
            and (is_new or looks_like_output(name) or path in stale)
        ):
            stand_in = workspace.outputs / str(index) / path.name
            (stand_in if path.is_dir() else stand_in.parent).mkdir(parents=True)
            redirected[str(stand_in)], value = value, str(stand_in)
        result.append(f"{key}{equals}{value}")
    return result


def _is_in_environment(program: str) -> bool:
    return (Path(program).parent.parent / "pyvenv.cfg").exists()


def _left_by_earlier_runs(trial: Trial, workspace: Workspace) -> set[Path]:
    """Return the folders of the checkpoints that the trainer read, or that it found in its way."""
    found = {path for path in trial.paths("read") - trial.files.keys() if is_state(path) and path.exists()}
    found |= {
        Path(event["path"]) / "any" for event in trial.events("write") if event["folder"] and trial.exit_code
    }
    folders = {folder for path in found for folder in Path(os.path.realpath(path)).parents}
    inside = {path for path in folders if path.parent == workspace.copy} | {
        path for path in found if path.parent == workspace.copy
    }
    code = [Path(file) for each in trial.processes for file in each.modules]
    inside = {path for path in inside if (workspace.release / path.name).exists()}
    return {
        path
        for path in inside
        | {
            path
            for path in folders
            if not path.is_relative_to(workspace.scratch)
            and str(path)
            in " ".join(trial.trainer.arguments if trial.trainer else []).replace("=", " ").split()
        }
        if not any(file.is_relative_to(path) for file in code)
    }


def _require_training(trial: Trial, workspace: Workspace, seconds: float) -> None:
    if refused := trial.paths("refused"):
        if trial.exit_code:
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
    if not (trial.steps or any(map(is_state, trial.files))):
        how = "ended" if trial.finished else f"ran for {seconds:.0f} s"
        remedy = "Give a command that trains." if trial.finished else "If it needs longer, raise --timeout."
        raise InputError(f"The command {how} with no training step to be seen. {remedy}", *trial.last_lines())
