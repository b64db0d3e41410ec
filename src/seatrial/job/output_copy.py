"""Copying the output folder for a further start. The trainer may write to the copy, so no file is linked."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seatrial import owned
from seatrial.config.launch import Checkpoints
from seatrial.runs.checkpoints import SavedCheckpoint, candidates, files_in, step_in

_LARGEST_POINTER_BYTES = 4096
"""A file that only names the newest checkpoint is no larger."""
_LARGE_BYTES = 1 << 24
_COPYING_THREADS = 8
_LOGS_AND_CONFIGS = (".log", ".csv", ".jsonl", ".yaml", ".yml", ".txt")


def _copy_to_new(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, target.open("xb") as copy:
        # cp shares the blocks where the file system can.
        is_large = source.stat().st_size >= _LARGE_BYTES
        if (
            not is_large
            or subprocess.run(["cp", "--reflink=auto", source, target], capture_output=True).returncode
        ):
            shutil.copyfileobj(original, copy)


def _copy_files(files: list[Path], source: Path, target: Path) -> None:
    with ThreadPoolExecutor(_COPYING_THREADS) as pool:
        list(pool.map(_copy_to_new, files, [target / file.relative_to(source) for file in files]))


def copy_checkpoint(parts: list[SavedCheckpoint], source: Path, target: Path) -> None:
    files = dict.fromkeys(file for saved in parts for file in files_in(source / saved.path))
    _copy_files(list(files), source, target)


def unshare_checkpoints(output_dir: Path, rule: Checkpoints) -> None:
    """Give a copy of its own to each file of a checkpoint that is also hard-linked from outside the folder.

    The trainer could otherwise write through that link, wherever the folder is moved.
    """
    saved = {file for path in candidates(output_dir, rule) for file in files_in(path)}
    linked = [file for file in saved if not file.is_symlink() and file.stat().st_nlink > 1]
    if not linked:
        return
    names_inside = Counter(path.lstat().st_ino for path in output_dir.rglob("*"))
    shared = [file for file in linked if file.stat().st_nlink > names_inside[file.stat().st_ino]]
    for file in filter(owned.is_ours, shared):
        status = file.stat()
        with owned.replacing(file) as partial:
            _copy_to_new(file, partial)
            partial.chmod(status.st_mode)
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_the_rest(
    chosen: SavedCheckpoint, later: list[SavedCheckpoint], rule: Checkpoints, source: Path, target: Path
) -> bool:
    """Copy all but the checkpoints, as it was when `chosen` was the newest. Tell whether a file was left out.

    Links and small texts that name a later checkpoint are made to name the chosen one.
    """
    saves = set(candidates(source, rule))
    other_steps = {step_in(path.name) for path in saves} - {chosen.step, None}
    files, left_out = [], False
    for path in _files_and_links(source, saves):
        copy = target / path.relative_to(source)
        if os.path.lexists(copy):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            copy.symlink_to(_renamed(str(path.readlink()), chosen, later))
        elif text := _changed_pointer(path, chosen, later):
            owned.write(copy, text)
        elif later and _holds_other_state(path, chosen, later, other_steps):
            left_out = True
        else:
            files.append(path)
    _copy_files(files, source, target)
    return left_out


def _files_and_links(folder: Path, checkpoints: set[Path]) -> Iterator[Path]:
    """Yield what lies in a folder outside the checkpoints, links to them included."""
    for path in sorted(set(folder.iterdir()) - checkpoints):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _files_and_links(path, checkpoints)


def _holds_other_state(
    path: Path, chosen: SavedCheckpoint, later: list[SavedCheckpoint], other_steps: set[int | None]
) -> bool:
    """Tell whether a file belongs to another save: by its name, or by being nearer in time to it."""
    if path.suffix in _LOGS_AND_CONFIGS or "tfevents" in path.name:
        return False
    halfway = (chosen.written_ns + min(each.written_ns for each in later)) / 2
    return step_in(path.name) in other_steps or path.stat().st_mtime_ns > halfway


def _renamed(text: str, chosen: SavedCheckpoint, later: list[SavedCheckpoint]) -> str:
    """Return a text with the chosen checkpoint's name in place of each later one's."""
    names = sorted((Path(each.path).name for each in later), key=len, reverse=True)
    if not names:
        return text
    return re.sub(rf"(?:{'|'.join(map(re.escape, names))})(?!\d)", lambda _: Path(chosen.path).name, text)


def _changed_pointer(path: Path, chosen: SavedCheckpoint, later: list[SavedCheckpoint]) -> str | None:
    """Return a small text file as it must be in the copy, if it names a later checkpoint or its step."""
    if path.stat().st_size > _LARGEST_POINTER_BYTES:
        return None
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        return None
    if text.strip().isdecimal() and int(text) in {each.step for each in later}:
        return text.replace(text.strip(), str(chosen.step))
    changed = _renamed(text, chosen, later)
    return changed if changed != text else None
