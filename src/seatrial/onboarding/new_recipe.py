"""The steps from a command that trains to the text of its recipe."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from seatrial.job.processes import adopt_orphans
from seatrial.onboarding.choosing import Chooser
from seatrial.onboarding.commented import TO_DO, as_yaml, comments_in
from seatrial.onboarding.draft import Draft
from seatrial.onboarding.first_trial import run_first_trial
from seatrial.onboarding.hints import Hints
from seatrial.onboarding.learning import Learner
from seatrial.onboarding.settings import read_program
from seatrial.onboarding.usage import Usage
from seatrial.onboarding.workspace import Workspace


@dataclass(frozen=True)
class NewRecipe:
    text: str
    summary: str
    to_do: list[str]
    """What could not be learnt, as the recipe marks it."""


def new_recipe(release: Path, command: list[str], name: str, seconds: float) -> NewRecipe:
    """Learn a recipe. It ends every process that descends from this one, so call it in a process of its own."""
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="seatrial.", ignore_cleanup_errors=True) as scratch:
        workspace = Workspace(release, Path(scratch).resolve())
        print("Running the command briefly, in a copy of the release.", flush=True)
        first = run_first_trial(workspace, command, seconds)
        program = read_program(first.trainer, first.variables, workspace.copy)
        files = {*first.trainer.modules, *(str(workspace.copy / word) for word in program.head[-1:])}
        files = {
            workspace.into_copy(file) for file in files if "-packages/" not in file and file.endswith(".py")
        }
        usage = Usage(sorted(Path(file) for file in files if file.startswith(f"{workspace.copy}/")))
        learner = Learner(workspace, first, program, Hints(program.settings, usage), seconds)
        learner.learn()
        draft = Draft(learner, re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40] or "trainer")
        choices = Chooser(draft).choose()
        sections = draft.sections(choices)
    marks = [text.removeprefix(TO_DO) for text in comments_in(sections) if text.startswith(TO_DO)]
    return NewRecipe(as_yaml(sections), choices.summary, marks)
