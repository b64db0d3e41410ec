"""The files and folders that a command or a shell script names. A shell cannot be watched as Python can."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from seatrial.plan.command import Command
from seatrial.probe.reads import SHELL_SUFFIXES, suffix_of

_SEPARATORS = re.compile(r"""[\s=,:;'"`\[\]{}()<>|&@]+""")
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_SOURCED = re.compile(r"(?m)(?:^|[;&|]|\bthen)\s*(?:source|\.)\s+([^;&|#\n]+)")
_ENTERED = re.compile(r"""\b(?:cd|pushd)\s+["']?([~/][^\s"';&|]*)""")
_IMPORT_PATH = re.compile(r"\bPYTHONPATH=(\S+)")
_UP_TO_A_VARIABLE = re.compile(r".*(?:\$\w+|[)}`])")
_LARGEST_SCRIPT = 1 << 20


def paths_in_command(command: Command, workdir: Path, more: Iterable[str] = ()) -> list[str]:
    """Return each word, and each part of one, in a command and its variables as a path. Few of them exist."""
    texts = [*command.words, *command.overrides, *command.head, *command.worker, *command.variables.values()]
    names = []
    for text in [*texts, *more]:
        names += [text, text.partition("=")[2].strip("'\""), *_SEPARATORS.split(text)]
    return [str(workdir / _expanded(name)) for name in dict.fromkeys(names) if name]


def paths_in_script(script: Path, workdir: Path) -> list[str]:
    """Return the paths that a shell script may source, run or read. Any other file gives none.

    A variable before a name, as in `$HERE/setup.sh`, is taken for the script's folder or the working one.
    """
    text = _shell_text(script)
    sourced = [_UP_TO_A_VARIABLE.sub("", words).strip("'\" \t") for words in _SOURCED.findall(text)]
    like_paths = [word for word in _SEPARATORS.split(text) if "/" in word or "." in word]
    paths = []
    for name in map(_expanded, dict.fromkeys(sourced + like_paths)):
        inside = name.partition("/")[2] or name
        paths += [folder / each for folder in (script.parent, workdir) for each in (name, inside)]
    return [str(path) for path in dict.fromkeys(paths)]


def folders_entered_by(script: Path) -> list[str]:
    """Return the absolute folders to which a shell script changes."""
    return [_expanded(name) for name in _ENTERED.findall(_shell_text(script))]


def import_path_of(script: Path) -> list[str]:
    """Return the absolute folders that a shell script puts on PYTHONPATH."""
    values = _IMPORT_PATH.findall(_shell_text(script))
    folders = [_expanded(entry.strip("'\"")) for value in values for entry in value.split(":")]
    return [folder for folder in folders if folder.startswith("/")]


def _expanded(name: str) -> str:
    return os.path.expanduser(re.sub(r"^\$HOME(?=/)", "~", name))  # noqa: PTH111 (Path's raises for ~nobody)


def _shell_text(path: Path) -> str:
    """Return a shell script without its comments, and nothing for any other file."""
    try:
        with path.open("rb") as file:
            first_line = file.readline(100)
            if suffix_of(path.name) in SHELL_SUFFIXES or re.match(rb"#!.*\b(ba|z|da)?sh\b", first_line):
                return _COMMENT.sub("", os.fsdecode(first_line + file.read(_LARGEST_SCRIPT)))
    except (OSError, ValueError):
        pass
    return ""
