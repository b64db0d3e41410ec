"""Lists of `path label` lines: reading the user's, and writing the one that the trainer reads."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from seatrial.config.encoding import VIDEO_SUFFIXES
from seatrial.datasets.findings import POINTER, UnreadableError, is_pointer
from seatrial.datasets.text import read_text
from seatrial.errors import InputError
from seatrial.files import write_atomic

TRAINER_LIST = "clips.csv"
RELATIVE_LIST = "clips.relative"
LIST_SUFFIXES = (".csv", ".tsv", ".txt")

_VIDEO = "|".join(re.escape(suffix) for suffix in VIDEO_SUFFIXES)
_ROW = re.compile(rf'"?(.+(?:{_VIDEO}))"?(?:\s*[\s,;]\s*"?(-?\d+)(?:\.0+)?"?)?[\s,;]*', re.IGNORECASE)
_NAMES_VIDEO = re.compile(rf"(?:{_VIDEO})\b", re.IGNORECASE)


def choose_list(folder: Path, paths: Iterable[str]) -> str | None:
    """Return the list file at the top of a folder; among several, the one for training."""
    texts = [path for path in paths if "/" not in path and path.lower().endswith(LIST_SUFFIXES)]
    lists = [path for path in texts if is_list(folder / path)]
    for path in texts:
        if (not lists or "train" in path.lower()) and is_pointer(folder / path):
            raise UnreadableError(folder / path, f"{POINTER}, and may stand for the labels", "lfs_pointer")
    chosen = lists if len(lists) < 2 else [path for path in lists if "train" in path.lower()]
    if lists and len(chosen) != 1:
        raise InputError(
            f"{folder} holds several lists ({', '.join(lists)}). Give the path of the one to use."
        )
    return chosen[0] if chosen else None


def is_list(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(4096).replace(b"\0", b"").decode(errors="replace")
    if file.suffix.lower() == ".txt":
        return any(_ROW.fullmatch(line.strip()) for line in start.splitlines()[:2])
    return bool(_NAMES_VIDEO.search(start))


def read_list(file: Path) -> list[tuple[str, int]]:
    """Return each row's path, relative to the list's folder if it lies inside, and its label or else 0."""
    inside = f"{file.parent}/"
    rows: list[tuple[str, int]] = []
    labelled = None
    for number, raw in enumerate(read_text(file).split("\n"), 1):
        line = raw.strip()
        row = None if line.startswith("#") else _ROW.fullmatch(line)
        if row is None and (not line.strip(',; \t"') or line[0] == "#"):
            continue
        if row is None and not rows and not _NAMES_VIDEO.search(line):
            continue  # a title or a header
        if row is None:
            raise InputError(f"{file}, line {number}: {line[:200]!r} is not `<video path> <integer label>`.")
        if labelled not in (None, row[2] is not None):
            raise InputError(f"{file}: line {number} or the row before it lacks a label. Label all or none.")
        labelled = row[2] is not None
        path = os.path.normpath(row[1] if row[1][0] == "/" else inside + row[1])
        rows.append((path.removeprefix(inside), int(row[2] or 0)))
    return rows


def with_new_names(file: Path, renamed: Mapping[str, str]) -> bytes | None:
    """Return the list with the new file names of the videos that it names by relative paths, if it names any.

    `renamed` has the videos' old paths, normalised and starting as that of `file` does.
    """
    lines, changed = read_text(file).split("\n"), False
    for number, line in enumerate(lines):
        row = _ROW.fullmatch(line.strip())
        if row and row[1][0] != "/" and (name := renamed.get(os.path.normpath(file.parent / row[1]))):
            folder, slash, _ = row[1].rpartition("/")
            lines[number], changed = line.replace(row[1], folder + slash + name, 1), True
    return "\n".join(lines).encode(errors="surrogateescape") if changed else None


def write_trainer_list(root: Path, seen_at: Path | None = None) -> None:
    """Bring clips.csv up to date with where the tree lies, or is about to lie."""
    lines = (root / RELATIVE_LIST).read_text(encoding="utf-8").splitlines()
    wanted = "".join([f"{seen_at or root}/{line}\n" for line in lines]).encode()
    file = root / TRAINER_LIST
    if not file.exists() or file.read_bytes() != wanted:
        write_atomic(file, wanted)
