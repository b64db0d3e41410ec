"""What `seatrial judge` and `seatrial explain` share: checking the files, and showing the result."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from seatrial.errors import InputError


def check_files(paths: Sequence[tuple[str, Path]]) -> None:
    """Raise one error that names every file that cannot be read, each behind its label."""
    problems = []
    for label, path in paths:
        if not path.exists():
            problems.append(f"{label}{path} does not exist. Check the path.")
        elif path.is_dir():
            problems.append(f"{label}{path} is a folder. Give the files in it.")
        elif not os.access(path, os.R_OK):
            problems.append(f"{label}{path} cannot be read. Check its permissions.")
    if problems:
        raise InputError(*problems)


def loss_range(lowest: float | None, highest: float | None) -> str | None:
    return None if lowest is None else f"{lowest:.4g} to {highest:.4g}"


def as_text(
    head: Sequence[str], facts: Mapping[str, object], notes: Sequence[str], evidence: Sequence[str]
) -> str:
    lines = [*head, ""]
    lines += [f"{name + ':':<12}{value}" for name, value in facts.items() if value]
    lines += [f"{'Note:':<12}{note}" for note in notes]
    if evidence:
        lines += ["", "Evidence:", *(f"  {line}" for line in evidence)]
    return "\n".join(lines)


def print_any(text: str) -> None:
    """Print text from a log, which holds any character, although a batch shell's locale may not."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
