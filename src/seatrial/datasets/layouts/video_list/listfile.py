"""Lists of `path label` lines: finding, reading and rewriting the user's."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from seatrial.datasets.findings import POINTER, UnreadableError, is_pointer
from seatrial.datasets.source.text_files import read_text
from seatrial.errors import InputError
from seatrial.video.facts import VIDEO_SUFFIXES

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
_BYTES_LOOKED_AT = 4096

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
    """Tell by its start whether a file lists videos.

    Only its ASCII bytes are looked at. So a list that is not UTF-8 is found too, and reading it then fails
    by name, where passing it over would silently label the videos by their folders.
    """
    with file.open("rb") as stream:
        start = stream.read(_BYTES_LOOKED_AT).replace(b"\0", b"").decode("ascii", errors="replace")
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
        if line.startswith("#") or not line.strip(',; \t"'):
            continue
        row = _ROW.fullmatch(line)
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
    return "\n".join(lines).encode() if changed else None
