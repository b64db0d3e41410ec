"""The files that a command or a shell script names. A shell cannot be watched as Python can."""

import os
import re
from pathlib import Path

from seatrial.probe.reads import SHELL_SUFFIXES, suffix_of
from seatrial.runs.spec import Spec

_SEPARATORS = re.compile(r"""[\s=,:;'"\[\]{}()<>|&@]+""")
_SOURCED = re.compile(r"(?m)(?:^|[;&|]|\bthen)\s*(?:source|\.)\s+([^;&|#\n]+)")
_SCRIPT = re.compile(r"[\w./~+-]+\.(?:sh|bash|zsh|env)\b")
_UP_TO_A_VARIABLE = re.compile(r".*(?:\$\w+|[)}`])")
_LARGEST_SCRIPT = 1 << 20


def named_files(spec: Spec) -> list[str]:
    """Return each word, and each part of one, in the command and its variables as a path. Few are files."""
    command = spec.command
    texts = [*command.words, *command.overrides, *command.head, *command.worker, *command.variables.values()]
    texts += [value for value in (spec.origin.variables.values() if spec.origin else []) if value]
    names = []
    for text in texts:
        names += [text, text.partition("=")[2].strip("'\""), *_SEPARATORS.split(text)]
    paths = [spec.workdir / os.path.expanduser(name) for name in dict.fromkeys(names) if name]  # noqa: PTH111
    return [str(path) for path in paths if str(path) != spec.python]


def scripts_called_by(script: Path, workdir: Path) -> list[str]:
    """Return the paths that a shell script may source or run. Any other file gives none.

    A variable before a name, as in `$HERE/setup.sh`, is taken for the script's folder or the working one.
    """
    text = _shell_text(script)
    sourced = [_UP_TO_A_VARIABLE.sub("", words).strip("'\" \t") for words in _SOURCED.findall(text)]
    paths = []
    for name in dict.fromkeys(sourced + _SCRIPT.findall(text)):
        inside = name.partition("/")[2] or name
        paths += [folder / each for folder in (script.parent, workdir) for each in (name, inside)]
    return [str(path) for path in paths]


def _shell_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            first_line = file.readline(100)
            is_shell = suffix_of(path.name) in SHELL_SUFFIXES or re.match(
                rb"#!.*\b(ba|z|da)?sh\b", first_line
            )
            return os.fsdecode(first_line + file.read(_LARGEST_SCRIPT)) if is_shell else ""
    except OSError:
        return ""
