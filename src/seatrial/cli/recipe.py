"""`seatrial recipe new`: a recipe for any trainer, from a command that is known to train."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from seatrial import owned
from seatrial.errors import InputError

recipe = typer.Typer(no_args_is_help=True, help="Write a recipe for your own trainer.")

_OF_A_SHELL = frozenset(("|", "||", "&&", ";", ">", ">>", "2>&1"))
COMMAND_HELP = "After `--`: a command that trains when it is run in DIR."
UNCONFINED_HELP = "Run without the kernel's confinement, so that the command can change your files."
RESUME_HELP = (
    "A setting that resumes: NAME for a switch or for the checkpoint's path, or NAME=VALUE, which may use "
    "{{ resume_path }}. Repeat it for settings that go together."
)


def _known(text: str, metavar: str = "NAME") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Settings that you know already")


@recipe.command(context_settings={"allow_interspersed_args": False})
def new(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help=COMMAND_HELP)],
    release_dir: Annotated[Path, typer.Option(metavar="DIR", help="The trainer. It is left untouched.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The recipe to write.")],
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="The limit for each test start.")
    ] = 600,
    unconfined: Annotated[bool, typer.Option("--unconfined", help=UNCONFINED_HELP)] = False,
    steps_flag: Annotated[str | None, _known("The setting for the number of steps.")] = None,
    epochs_flag: Annotated[str | None, _known("The one for the number of epochs, in its place.")] = None,
    save_flag: Annotated[str | None, _known("The one for the interval between saves.")] = None,
    log_flag: Annotated[str | None, _known("The one for the steps between logged losses.")] = None,
    output_flag: Annotated[str | None, _known("The one for the output folder.")] = None,
    resume_flag: Annotated[list[str] | None, _known(RESUME_HELP, "NAME[=VALUE]")] = None,
) -> None:
    """Run a command briefly, write a recipe from what it does, and run that at another shape."""
    from seatrial.confinement import available_method
    from seatrial.onboarding.known_flags import KnownFlags
    from seatrial.onboarding.new_recipe import Request, new_recipe

    release, out = (Path(os.path.abspath(path.expanduser())) for path in (release_dir, out))  # noqa: PTH100
    words, confinement = _words(command, release), None if unconfined else available_method()
    known = KnownFlags(steps_flag, epochs_flag, save_flag, log_flag, output_flag, resume_flag or [])
    problems = _problems(release, out)
    if not (confinement or unconfined):
        problems.append(
            "This machine has neither Landlock (Linux 6.2 or later) nor user namespaces, so the command "
            "could change your files as a real training would. Run this on another machine. Or check where "
            "the command writes and what it deletes, and add --unconfined."
        )
    if problems:
        raise InputError(*problems)
    # The test starts have sessions of their own, and are ended on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    name = out.stem if out.stem != "recipe" else release.name
    logs = owned.usable_place(out.with_suffix(".logs"))
    written = new_recipe(Request(release, words, name, timeout, confinement, known, logs.name))
    owned.write(out, written.text, requested=True)
    for path, text in written.logs.items():
        owned.write(owned.make_folder(logs) / path, text)
    print(f"Wrote {out}. {written.summary}".strip())
    if written.to_do:
        print("Marked TODO in it:", *(f"  - {text}" for text in written.to_do), sep="\n")
    command = ["seatrial", "run", "--config", f"recipe={out}", f"release_dir={release}"]
    print(f"Next, in a working folder:\n  {shlex.join(command)}")


def _words(command: list[str], release: Path) -> list[str]:
    """Split a command that was given as one quoted text, unless that names a program in the release."""
    is_one_text = len(command) == 1 and not os.path.isfile(release / command[0])  # noqa: PTH113 (never raises)
    try:
        words = shlex.split(command[0]) if is_one_text else command
    except ValueError as error:
        raise InputError(f"The command cannot be split into words: {error}. Check its quotes.") from None
    if not (words and words[0].strip()):
        raise InputError("The command is empty. After `--`, give one that trains, such as `python train.py`.")
    if is_one_text and not _OF_A_SHELL.isdisjoint(words):
        return ["bash", "-c", command[0]]
    return words


def _problems(release: Path, out: Path) -> list[str]:
    problems = []
    if not os.path.isdir(release):  # noqa: PTH112 (never raises)
        problems.append(f"{release} is not a folder. Give the top of the trainer's code as --release-dir.")
    folder = next(path for path in out.parents if os.path.lexists(path))
    if os.path.lexists(out):
        problems.append(f"{out} is there already. Remove it, or name another file as --out.")
    elif not (folder.is_dir() and os.access(folder, os.W_OK)):
        problems.append(f"{out} cannot be written, since {folder} is no writable folder. Name another file.")
    return problems
