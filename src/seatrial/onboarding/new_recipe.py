"""The steps from a command that trains to the text of its recipe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from seatrial import owned
from seatrial.confinement import Method
from seatrial.job.processes import adopt_orphans
from seatrial.onboarding.choosing import Chooser
from seatrial.onboarding.commented import TO_DO, as_yaml, comments_in
from seatrial.onboarding.draft import Draft
from seatrial.onboarding.first_start import run_first_start
from seatrial.onboarding.frameworks import FrameworkDraft, recognise
from seatrial.onboarding.hints import Hints
from seatrial.onboarding.known_flags import KnownFlags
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
    logs: dict[str, str]
    """Those that the marks name, by their paths in the folder for them."""


@dataclass(frozen=True)
class Request:
    release: Path
    command: list[str]
    name: str
    seconds: float
    """The limit for each test start."""
    confinement: Method | None
    known: KnownFlags
    log_folder: str
    """The name of the folder, beside the recipe, in which logs are to be kept."""


def new_recipe(request: Request) -> NewRecipe:
    """Learn a recipe. This ends all of the calling process's descendants, so give it a process of its own."""
    adopt_orphans()
    with owned.temporary_folder() as scratch:
        workspace = Workspace(request.release, scratch.resolve(), request.confinement)
        print("Running the command briefly, in a copy of the release.", flush=True)
        first = run_first_start(workspace, request.command, request.seconds)
        program = read_program(first.trainer, first.variables, workspace)
        hints = Hints(program.settings, Usage(_own_sources(first.trainer, workspace)))
        variations = Variations(workspace, first, program)
        limit = max(_LEAST_SECONDS, _TIMES_THE_FIRST_START * first.start.seconds)
        learner = Learner(variations, hints, min(request.seconds, limit), request.known)
        for draft in _drafts(learner, request):
            chooser = Chooser(draft, request.log_folder)
            if not (choices := chooser.choose()).never_stepped:
                break
        sections = draft.sections(choices)
    marks = [text.removeprefix(TO_DO) for text in comments_in(sections) if text.startswith(TO_DO)]
    return NewRecipe(as_yaml(sections), choices.summary, marks, chooser.logs)


def _drafts(learner: Learner, request: Request) -> Iterator[Draft]:
    """Yield one from a shipped recipe if any fits, and then one that is learnt from test starts."""
    variations = learner.variations
    name = re.sub(r"[^A-Za-z0-9]+", "_", request.name).strip("_")[:40] or "trainer"
    shipped = None if request.known.names_a_role else recognise(variations.first.trainer, variations.program)
    if shipped:
        print(f"It is a trainer of {shipped.name}, so the recipe starts from the shipped one.", flush=True)
        yield FrameworkDraft(variations, learner, name, shipped)
        print("The shipped recipe does not fit it.", flush=True)
    learner.learn()
    yield Draft(variations, learner, name)


def _own_sources(trainer: Observed, workspace: Workspace) -> list[Path]:
    """Return the script, and the modules of the release that it loaded."""
    modules = map(workspace.into_copy, trainer.modules)
    own = {file for file in modules if file.startswith(f"{workspace.copy}/") and "-packages/" not in file}
    return sorted({workspace.cwd / file for file in [*own, trainer.head[-1]] if file.endswith(".py")})
