"""`seatrial recipe new`: a recipe for any trainer, from a command that is known to train."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from seatrial.errors import InputError
from seatrial.files import write_atomic

recipe = typer.Typer(no_args_is_help=True, help="Write a recipe for your own trainer.")

COMMAND_HELP = "After `--`: a command that trains when it is run in DIR."


@recipe.command(context_settings={"allow_interspersed_args": False})
def new(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help=COMMAND_HELP)],
    release_dir: Annotated[Path, typer.Option(metavar="DIR", help="The trainer. It is left untouched.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The recipe to write.")],
    timeout: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="The limit for each trial.")] = 600,
) -> None:
    """Run a command briefly, write a recipe from what it does, and rehearse that at another shape."""
    from seatrial.onboarding.new_recipe import new_recipe

    release, out = (Path(os.path.abspath(path.expanduser())) for path in (release_dir, out))  # noqa: PTH100
    if problems := _problems(release, out):
        raise InputError(*problems)
    # The trials have sessions of their own, and are ended on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    words = shlex.split(command[0]) if len(command) == 1 and not (release / command[0]).exists() else command
    written = new_recipe(release, words, out.stem if out.stem != "recipe" else release.name, timeout)
    write_atomic(out, written.text)
    print(f"Wrote {out}. {written.summary}".strip())
    if written.to_do:
        print("Marked TODO in it:", *(f"  - {text}" for text in written.to_do), sep="\n")
    command = ["seatrial", "run", "--config", f"recipe={out}", f"release_dir={release}"]
    print(f"Next, in a working folder:\n  {shlex.join(command)}")


def _problems(release: Path, out: Path) -> list[str]:
    problems = []
    if not release.is_dir():
        problems.append(f"{release} is not a folder. Give the top of the trainer's code as --release-dir.")
    folder = next(path for path in out.parents if os.path.lexists(path))
    if os.path.lexists(out):
        problems.append(f"{out} is there already. Remove it, or name another file as --out.")
    elif not (folder.is_dir() and os.access(folder, os.W_OK)):
        problems.append(f"{out} cannot be written, since {folder} is no writable folder. Name another file.")
    return problems
