"""A resume trial's copy of the output folder. The trainer may write there, so nothing is linked."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seatrial.config.launch import Checkpoints
from seatrial.runs.checkpoints import SavedCheckpoint, candidates, files_in, step_in

_POINTER_BYTES, _LARGE_BYTES = 4096, 1 << 24


def copy_files(files: list[Path], source: Path, target: Path) -> None:
    def copy(file: Path) -> None:
        (to := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        # cp shares the blocks where the file system can.
        if (
            file.stat().st_size < _LARGE_BYTES
            or subprocess.run(["cp", "--reflink=auto", file, to], capture_output=True).returncode
        ):
            shutil.copyfile(file, to)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(copy, files))


def copy_checkpoint(parts: list[SavedCheckpoint], source: Path, target: Path) -> None:
    copy_files([file for saved in parts for file in files_in(source / saved.path)], source, target)


def copy_the_rest(
    chosen: SavedCheckpoint, later: list[SavedCheckpoint], rule: Checkpoints, source: Path, target: Path
) -> bool:
    """Copy all but the checkpoints, as it was when `chosen` was the newest. Tell whether a file was left out.

    Links and small texts that name a later checkpoint are made to name the chosen one.
    """
    saves = set(candidates(source, rule))
    other_steps = {step_in(path.name) for path in saves} - {chosen.step, None}
    renamed = {str(source): str(target)} | {Path(each.path).name: Path(chosen.path).name for each in later}
    since = min((each.written_ns for each in later), default=None)
    files, left_out = [], False
    for folder, folders, names in os.walk(source):
        folders[:] = [
            name for name in folders if Path(folder, name) not in saves or Path(folder, name).is_symlink()
        ]
        for path in (Path(folder, name) for name in [*names, *folders]):
            to = target / path.relative_to(source)
            if os.path.lexists(to) or (path in saves and not path.is_symlink()):
                continue
            to.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                to.symlink_to(_rewritten(os.readlink(path), renamed))  # noqa: PTH115
            elif not path.is_file():
                continue
            elif path.stat().st_size <= _POINTER_BYTES and (text := _pointer(path, chosen, later, renamed)):
                to.write_text(text)
            elif (
                since
                and (
                    step_in(path.name) in other_steps
                    or path.stat().st_mtime_ns > (chosen.written_ns + since) / 2
                )
                and not _is_record(path)
            ):
                left_out = True
            else:
                files.append(path)
    copy_files(files, source, target)
    return left_out


def _is_record(path: Path) -> bool:
    """Tell whether a file is a log or a config, which holds no state of a later step."""
    return path.suffix in (".log", ".csv", ".jsonl", ".yaml", ".yml", ".txt") or "tfevents" in path.name


def _rewritten(text: str, renamed: dict[str, str]) -> str:
    names = "|".join(map(re.escape, sorted(renamed, key=len, reverse=True)))
    return re.sub(rf"(?:{names})(?!\d)", lambda match: renamed[match[0]], text)


def _pointer(
    path: Path, chosen: SavedCheckpoint, later: list[SavedCheckpoint], renamed: dict[str, str]
) -> str | None:
    """Return a small file's text as it must be in the copy, if that differs."""
    text = path.read_text(errors="replace")
    if text.strip().isdecimal() and int(text) in {each.step for each in later}:
        return text.replace(text.strip(), str(chosen.step))
    changed = _rewritten(text, renamed)
    return changed if changed != text and "\ufffd" not in text else None
