"""Keeping the first checkpoint of a trainer that saves each one over the last, for the resume trial."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from seatrial import owned
from seatrial.job.output_copy import copy_checkpoint
from seatrial.probe import schema
from seatrial.runs import checkpoints
from seatrial.runs.checkpoints import SavedCheckpoint
from seatrial.runs.output_folder import aside_folder
from seatrial.runs.spec import Spec


class KeptCheckpoint(NamedTuple):
    saved: SavedCheckpoint
    folder: Path
    """Holds the copy, under the path that the checkpoint had in the output folder."""


class EarlyCheckpoint:
    """The supervisor copies the checkpoint in the background, while the training goes on.

    A small model can save again before the supervisor has looked, so the probe copies a small checkpoint too.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, self._aside = spec, aside_folder(spec.output_dir)
        self._is_wanted = bool(spec.trials and spec.stop_step)
        self._pool = ThreadPoolExecutor(1)
        self._copying: Future[KeptCheckpoint | None] | None = None

    def with_probe_copy(self, options: schema.Options) -> schema.Options:
        """Add to the probe's options what it is to copy, if all checkpoints have one name."""
        name = self._spec.checkpoints.glob
        if not self._is_wanted or any(wildcard in name for wildcard in "*?["):
            return options
        owned.make_folder(self._aside)
        owned.discard(self._aside / "early-by-probe")
        copy = self._aside / "early-by-probe" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        return replace(options, early_checkpoint=str(self._spec.output_dir / name), early_copy=str(copy))

    def offer(self, saved: SavedCheckpoint) -> None:
        """Begin to copy a complete checkpoint, if it is the first whose name has no step."""
        if self._is_wanted and saved.step is None and self._copying is None:
            self._copying = self._pool.submit(self._copy, saved)

    def _copy(self, saved: SavedCheckpoint) -> KeptCheckpoint | None:
        source, target = self._spec.output_dir, owned.make_folder(self._aside) / "early"
        try:
            copy_checkpoint([saved], source, target)
        except OSError:
            return None
        is_unchanged = checkpoints.inspect(source / saved.path, source, self._spec.checkpoints) == saved
        return KeptCheckpoint(saved, target) if is_unchanged else None

    def result(self, final: SavedCheckpoint) -> KeptCheckpoint | None:
        """Wait for the copy. `final` is the trainer's last checkpoint, whose files a whole copy also has."""
        own = self._copying.result() if self._copying else None
        folder, rule = self._aside / "early-by-probe", self._spec.checkpoints
        saved = checkpoints.inspect(folder / final.path, folder, rule.model_copy(update={"pointer": None}))
        if saved and saved.files.keys() == final.files.keys():
            return KeptCheckpoint(saved, folder)
        return own

    def close(self) -> None:
        self._pool.shutdown()
