"""Keeping a copy of a small checkpoint that will be saved over, for the resume trial.

The supervisor copies a large one itself. A small one can be replaced before the supervisor has seen it.
"""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 128_000_000
"""The trainer waits for the copy, once, and so for a fraction of a second at most."""


def keep_copy(checkpoint: Path, copy: Path) -> None:
    with suppress(OSError):
        files = [*checkpoint.rglob("*")] if checkpoint.is_dir() else [checkpoint]
        if copy.exists() or sum(file.stat().st_size for file in files) > _MOST_BYTES:
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        if checkpoint.is_dir():
            shutil.copytree(checkpoint, copy)
        else:
            shutil.copy2(checkpoint, copy)
