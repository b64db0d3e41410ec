"""Whether a ref would be trained with files of the user's working copy, or would miss some that lie there."""

import os
from collections.abc import Iterator
from pathlib import Path

from seatrial.findings import Finding
from seatrial.inputs.fingerprints import file_state
from seatrial.inputs.named_files import folders_entered_by, paths_in_command, paths_in_script
from seatrial.inputs.own_code import in_the_release
from seatrial.plan.command import Derived, command_for, run_context
from seatrial.plan.matrix import Plan
from seatrial.plan.templates import render_words

_PROGRAM_SUFFIXES = (".py", ".sh")
"""A program finds its neighbours by its own path, so it must be the ref's even where the two are the same."""


def in_place_of_the_ref(plan: Plan) -> Iterator[Finding]:
    """Refuse a command, or a launch script, that takes the working copy's version of the ref's files."""
    ref = plan.refs.release_ref
    if not ref:
        return
    commands = [command_for(plan, run, Derived.for_display(plan, run)) for run in plan.runs]
    named = _files([path for command in commands for path in paths_in_command(command, plan.workdir)])
    for script in named:
        for folder in folders_entered_by(script):
            if Path(folder).is_dir() and in_the_release(plan, Path(folder)):
                yield Finding(
                    f"{script.name} changes to {folder}, which is your working copy and not ref {ref}. "
                    "Remove that `cd`: the command starts in the release."
                )
    in_scripts = _files([path for script in named for path in paths_in_script(script, plan.workdir)])
    for path in dict.fromkeys(named + in_scripts):
        own = in_the_release(plan, path)
        if own and own.is_file() and (path.suffix in _PROGRAM_SUFFIXES or _differ(path, own)):
            relative = os.path.relpath(own, plan.workdir.resolve())
            yield Finding(
                f"The command uses {path}, which is in your working copy and not in ref {ref}. "
                f"Write `{relative}` in its place, or name a copy outside the checkout."
            )


def _files(paths: list[str]) -> list[Path]:
    return [Path(path) for path in dict.fromkeys(paths) if os.path.isfile(path)]  # noqa: PTH113 (any word)


def _differ(one: Path, other: Path) -> bool:
    return file_state(str(one)).digest != file_state(str(other)).digest


def data_that_the_ref_lacks(plan: Plan) -> Iterator[Finding]:
    """Refuse data under the recipe's `fingerprint` that lies in the working copy, where git ignores it."""
    checkout = plan.refs.release()
    users = checkout.repository.folder if checkout else None
    if checkout is None or users is None:
        return
    names = []
    for run in plan.runs:
        derived = Derived(release=str(plan.release_dir))
        names += render_words(plan.recipe.fingerprint, run_context(plan, run, derived))
    for path in (Path(os.path.normpath(plan.workdir / name)) for name in dict.fromkeys(names)):
        if path.is_relative_to(checkout.top) and not path.exists():
            theirs = users / path.relative_to(checkout.top)
            if theirs.exists():
                yield Finding(
                    f"Ref {plan.refs.release_ref} lacks the data in {theirs}, since that is not committed. "
                    "Give that absolute path to the trainer and to the recipe's `fingerprint`."
                )
