"""The test start of the user's own command, which shows what the trainer is and how it is started."""

import glob
import os
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from seatrial.errors import InputError
from seatrial.onboarding.checkpoint_files import is_state
from seatrial.onboarding.harmless import withheld_values, without_secrets
from seatrial.onboarding.hints import looks_like_output
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.scratch_caches import scratch_caches
from seatrial.onboarding.test_starts import Patience, TestStart, run_test_start
from seatrial.onboarding.workspace import LONGEST_NAME, Workspace
from seatrial.probe import HOOK
from seatrial.secrets import CREDENTIALS_VARIABLE, WEBHOOK_VARIABLE

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OF_LAUNCHERS = re.compile(
    r"(LOCAL_|GROUP_|ROLE_|CROSS_|NODE_)?(RANK|WORLD_SIZE|SIZE|NAME)|CUDA_VISIBLE_DEVICES|OMP_NUM_THREADS"
    r"|(MASTER|TORCHELASTIC|SEATRIAL|SLURM|OMPI|PMIX?|KMP|PYENV|CONDA|UV|LC|MAKE|TORCHINDUCTOR)_?.*|MFLAGS"
    r"|TORCH_NCCL_ASYNC_ERROR_HANDLING|PYTORCH_NVML_.*|(OLD)?PWD|SHLVL|_|(PYTHON)?PATH|VIRTUAL_ENV.*"
    r"|PS1|TMPDIR|HOME|USER|PYTHONDONTWRITEBYTECODE"
)
_OF_FRAMEWORKS = ("ACCELERATE_", "DS_")
LIVE_RICH = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "200"}
"""Without these, Rich draws a bar in a file only when it is done, and breaks its lines."""
_STEPS, _SECONDS_OF_STEPS = 12, 4


@dataclass(frozen=True)
class FirstStart:
    command: list[str]
    """As the user gave it."""
    start: TestStart
    trainer: Observed
    inherited: dict[str, str]
    """The variables that every test start begins with."""
    patience: Patience

    @property
    def launcher(self) -> str | None:
        """What gave the ranks of a torch trainer their numbers, if the trainer did not start them itself."""
        programs = self.start.programs
        if "RANK" not in self.trainer.variables or not any(each.uses("torch") for each in programs):
            return None
        return next((each.launcher for each in programs if each.launcher), "your launcher")

    @property
    def variables(self) -> dict[str, str]:
        """Those that the command set for the trainer, and those of the user's that the trainer reads."""
        read = self.trainer.variables_read
        return {
            name: value
            for name, value in self.trainer.variables.items()
            if value != self.inherited.get(name) or name in read or name.startswith(_OF_FRAMEWORKS)
            if not _OF_LAUNCHERS.fullmatch(name) and re.fullmatch(r"[A-Za-z_]\w*", name)
        }

    @property
    def environment_folders(self) -> dict[str, str]:
        """The folders of the trainer's Python environment, innermost first, with their template variables."""
        started = self.trainer.started
        folders = {entry: "site_packages" for entry in started.search_path if entry.endswith("-packages")}
        top = Path(started.python).parents[1]
        is_an_environment = (top / "pyvenv.cfg").exists() or (top / "conda-meta").exists()
        return folders | ({str(top): "env_dir"} if is_an_environment else {})

    @property
    def python_path(self) -> list[str]:
        entries = self.trainer.variables.get("PYTHONPATH", "").split(os.pathsep)
        return [entry for entry in entries if entry and entry != str(HOOK)]


def run_first_start(workspace: Workspace, command: list[str], seconds: float) -> FirstStart:
    """Run the command as it was given, but for where it writes. Raises InputError if it does not train."""
    inherited, patience = _inherited(workspace), Patience(_STEPS, _SECONDS_OF_STEPS, seconds)

    def run(earlier_output: set[Path]) -> TestStart:
        workspace.left_out = earlier_output
        assigned, words = _with_stand_ins(command, workspace, earlier_output)
        return run_test_start(workspace, words, inherited | assigned, patience)

    start = run(set())
    if earlier_output := _left_by_an_earlier_run(start, workspace):
        print("It may have found the output of an earlier run. Running it again without that.", flush=True)
        trained_with_it, start = _trains(start), run(earlier_output)
        if trained_with_it and not _trains(start):
            start = run(set())
    if problem := _why_no_training(start, workspace, seconds):
        withheld = withheld_values([*command, *(start.trainer.arguments if start.trainer else [])])
        raise InputError(*(without_secrets(workspace.as_the_user_knows(line), withheld) for line in problem))
    assert start.trainer
    if (folder := Path(start.trainer.started.folder)).is_relative_to(workspace.copy):
        workspace.workdir = folder.relative_to(workspace.copy)
    inherited = {name: workspace.redirect(value) for name, value in inherited.items()}
    if _lacks_bytecode(start.trainer):
        inherited["PYTHONPYCACHEPREFIX"] = str(workspace.caches / "bytecode")
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return FirstStart(command, start, start.trainer, inherited, patience)


def _trains(start: TestStart) -> bool:
    return not start.exit_code and (start.steps > 0 or start.saved_state)


def _lacks_bytecode(trainer: Observed) -> bool:
    """Tell whether most packages would be compiled again at each start, since their folders are read-only."""
    folders = {Path(file).parent for file in trainer.modules if "-packages/" in file}
    return 2 * sum((folder / "__pycache__").is_dir() for folder in folders) < len(folders)


def _inherited(workspace: Workspace) -> dict[str, str]:
    """The hub's token stays, since the user's own command may need it to download."""
    given = {
        name: value
        for name, value in os.environ.items()
        if name not in (WEBHOOK_VARIABLE, CREDENTIALS_VARIABLE)
    }
    caches, originals = scratch_caches(workspace.caches, given)
    workspace.stand_ins |= originals
    variables = {name: workspace.into_copy(value) for name, value in given.items()}
    variables |= {"PYTHONUNBUFFERED": "1", "WANDB_MODE": "disabled", "GIT_OPTIONAL_LOCKS": "0"}
    return variables | {"TMPDIR": str(workspace.tmp), "PWD": str(workspace.copy)} | LIVE_RICH | caches


def _with_stand_ins(
    command: list[str], workspace: Workspace, earlier_output: set[Path]
) -> tuple[dict[str, str], list[str]]:
    """Return the variables that a command begins with, and its words, with paths led into the workspace."""
    words = command[1:] if command[0] == "env" and _ASSIGNMENT.fullmatch("".join(command[1:2])) else command
    assignments = len(list(takewhile(_ASSIGNMENT.fullmatch, words)))
    if assignments == len(words):
        raise InputError("The command only sets variables. Add the program that trains.")
    moved = []
    for index, word in enumerate(map(workspace.into_copy, words)):
        key, equals, value = word.partition("=") if re.match(r"[\w.+-]+=", word) else ("", "", word)
        name = key or (words[index - 1] if index and words[index - 1].startswith("-") else "")
        is_program = index == assignments
        if not is_program and _may_be_output(name, value, workspace, earlier_output):
            value = workspace.stand_in(value)
        moved.append(f"{key}{equals}{value}")
    return dict(word.split("=", 1) for word in moved[:assignments]), moved[assignments:]


def _may_be_output(name: str, value: str, workspace: Workspace, earlier_output: set[Path]) -> bool:
    """Tell whether an argument is a path outside the release to which the trainer is likely to write."""
    if not value or ":" in value or max(len(os.fsencode(part)) for part in value.split("/")) > LONGEST_NAME:
        return False
    release = workspace.release.resolve()
    path = Path(os.path.realpath(release / os.path.expanduser(value)))  # noqa: PTH111 (never raises)
    is_device = path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm")
    if is_device or path.is_relative_to(release) or path.is_relative_to(workspace.scratch):
        return False
    if looks_like_output(name) or path in earlier_output:
        return True
    # A path that is not there may be the start of the names of data files.
    pattern = glob.escape(str(path)) + ("/*" if os.path.isdir(path) else "*")  # noqa: PTH112
    return not (glob.has_magic(value) or any(glob.iglob(pattern)))  # noqa: PTH207


def _left_by_an_earlier_run(start: TestStart, workspace: Workspace) -> set[Path]:
    """Return the folders with checkpoints that the trainer went on from, or that were in its way."""
    suspects = {path for path in start.files_read if is_state(path) and path.exists()}
    if _trains(start):
        saved_in = {folder for path in start.files if is_state(path) for folder in path.parents[:2]}
        saved_in -= {workspace.copy, *workspace.copy.parents}
        suspects = {path for path in suspects if path in start.files or saved_in & {*path.parents[:2]}}
    else:
        suspects |= start.folders_made
    suspects |= {path.resolve() for path in suspects}
    arguments = start.trainer.arguments if start.trainer else []
    named = {workspace.located(word.rpartition("=")[2]) for word in arguments if len(word) < LONGEST_NAME}
    places = {path for path in named if not path.is_relative_to(workspace.scratch)}
    places |= {workspace.copy / path.name for path in workspace.release.iterdir()} | workspace.mirrored
    code = [Path(file) for program in start.programs for file in program.modules]
    return {
        place
        for place in places & {place for path in suspects for place in [path, *path.parents]}
        if not any(file.is_relative_to(place) for file in code)
    }


def _why_no_training(start: TestStart, workspace: Workspace, seconds: float) -> list[str]:
    if start.exit_code and start.refused:
        return [
            f"The command changes {min(start.refused)}, but a test start may change no file of yours, and no "
            "stand-in could take that path's place. Give the trainer's own command, with its output folder "
            "as an argument.",
            *start.last_lines()[-1:],
        ]
    if failure := start.failure():
        return [
            f"The command does not train. {failure[0]}",
            *failure[1:],
            "Put that right, and run this again.",
        ]
    if start.trainer is None:
        return [
            "The command started no Python script that Seatrial could watch. Give the trainer's own command, "
            "with no container around it, no `python -I` or `-c`, and no script that replaces PYTHONPATH.",
            *start.last_lines(),
        ]
    if not _trains(start):
        how = "ended" if start.finished else f"ran for {seconds:.0f} s"
        remedy = "Give a command that trains." if start.finished else "If it needs longer, raise --timeout."
        return [f"The command {how} with no training step to be seen. {remedy}", *start.last_lines()]
    return []
