"""The steps from a command that trains to the text of its recipe."""

import re
from dataclasses import dataclass
from pathlib import Path

from seatrial import owned
from seatrial.confinement import Method
from seatrial.job.processes import adopt_orphans
from seatrial.onboarding.choosing import Chooser
from seatrial.onboarding.commented import TO_DO, as_yaml, comments_in
from seatrial.onboarding.draft import Draft
from seatrial.onboarding.first_start import run_first_start
from seatrial.onboarding.hints import Hints
from seatrial.onboarding.learning import Learner
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.settings import read_program
from seatrial.onboarding.usage import Usage
from seatrial.onboarding.variations import Variations
from seatrial.onboarding.workspace import Workspace

_LEAST_SECONDS, _TIMES_THE_FIRST_START = 150, 10
"""A wrong guess may hang the trainer, so later starts get a limit that follows from the first."""


@dataclass(frozen=True)
class NewRecipe:
    text: str
    summary: str
    to_do: list[str]
    """What could not be learnt, as the recipe marks it."""


def new_recipe(
    release: Path, command: list[str], name: str, seconds: float, confinement: Method | None
) -> NewRecipe:
    """Learn a recipe. This ends all of the calling process's descendants, so give it a process of its own."""
    adopt_orphans()
    with owned.temporary_folder() as scratch:
        workspace = Workspace(release, scratch.resolve(), confinement)
        print("Running the command briefly, in a copy of the release.", flush=True)
        first = run_first_start(workspace, command, seconds)
        program = read_program(first.trainer, first.variables, workspace)
        hints = Hints(program.settings, Usage(_own_sources(first.trainer, workspace)))
        variations = Variations(workspace, first, program)
        limit = max(_LEAST_SECONDS, _TIMES_THE_FIRST_START * first.start.seconds)
        learner = Learner(variations, hints, min(seconds, limit))
        learner.learn()
        draft = Draft(variations, learner, re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40] or "trainer")
        choices = Chooser(draft).choose()
        sections = draft.sections(choices)
    marks = [text.removeprefix(TO_DO) for text in comments_in(sections) if text.startswith(TO_DO)]
    return NewRecipe(as_yaml(sections), choices.summary, marks)


def _own_sources(trainer: Observed, workspace: Workspace) -> list[Path]:
    """Return the script, and the modules of the release that it loaded."""
    modules = map(workspace.into_copy, trainer.modules)
    own = {file for file in modules if file.startswith(f"{workspace.copy}/") and "-packages/" not in file}
    return sorted({workspace.cwd / file for file in [*own, trainer.head[-1]] if file.endswith(".py")})
