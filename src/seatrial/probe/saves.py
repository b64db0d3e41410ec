"""The listener that records what a resume must restore: at saves, and as a resumed trainer begins."""

from __future__ import annotations

import base64
import os
import sys
import time
from array import array
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from . import early_checkpoint, schema
from .ends import ends_of
from .ends_schema import END
from .fingerprints import fingerprints_of
from .forward import random_state
from .listener import Listener
from .pieces import Piece
from .tensors import local_values, norms

if TYPE_CHECKING:
    from .training import Tracker

_FIRST_SAVES, _LAST_SAVES = 2, 6
"""So many are recorded at the start and near the expected end, from which a resume trial takes its own."""
_UPDATES_OF_A_TRIAL = 3
_SHARE_OF_THE_TIME = 0.005
"""Other saves are recorded while the records take no more of the run's time than this."""
_BEYOND_16_BITS = (1 << 13) - 1
"""The bits of a float32 that neither float16 nor bfloat16 keeps."""


def _coarse(pieces: dict[str, Piece | None]) -> list[str]:
    """Return the tensors whose ends could be held in 16 bits."""
    ends = ends_of(pieces)
    bits = array("I", base64.b64decode(ends.values))
    runs = (bits[at : at + 2 * END] for at in range(0, len(bits), 2 * END))
    return [name for name, run in zip(ends.names, runs) if not any(each & _BEYOND_16_BITS for each in run)]


class Saves(Listener):
    name = "saves"

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._began, self._seconds_spent = time.monotonic(), 0.0
        self._saves = self._near_the_end = self._last_save = 0
        self._recorded_after: int | None = None
        """The updates before the last save that was recorded."""
        self._kept: list[Any] = []
        """A resumed trainer's optimizers and modules, in case it exits with nothing left to train."""

    def on_optimizer(self, optimizer: Any) -> None:
        tracker = self.tracker
        if tracker.options.resumed and not tracker.updates:
            self._kept = [*(self._kept or tracker.model.modules()), optimizer]

    def on_save(self) -> None:
        updates = self.tracker.updates
        if self.tracker.options.saves and updates != self._last_save:
            if self._is_due(updates):
                self._write()
                self._recorded_after = updates
            self._saves, self._last_save = self._saves + 1, updates

    def _is_due(self, updates: int) -> bool:
        stop, gap = self.tracker.options.stop, updates - self._last_save
        if self._saves < _FIRST_SAVES:
            return True
        if stop and updates + gap + _UPDATES_OF_A_TRIAL > stop and self._near_the_end < _LAST_SAVES:
            self._near_the_end += 1
            return True
        return self._seconds_spent < _SHARE_OF_THE_TIME * (time.monotonic() - self._began)

    def before_update(self, update: int) -> None:
        """A trainer may swap its weights for a save, so the state with which it goes on is recorded too."""
        options, follows_a_save = self.tracker.options, self._recorded_after == update - 1
        if follows_a_save or (update == 1 and (options.saves or options.resumed)):
            self._write(random=random_state())
        if follows_a_save and self._saves == 1:
            self._keep_early_checkpoint()
        self._kept = []

    def on_exit(self) -> None:
        # After an error the GPU may wait for a collective for good, and reading from it would hang the exit.
        if self._kept and not (hasattr(sys, "last_value") and torch.cuda.is_initialized()):
            self.tracker.begin_training()
            self.tracker.snapshots.weights("exit", 0, self.tracker.backwards)
            self._write()

    def _keep_early_checkpoint(self) -> None:
        checkpoint, copy = self.tracker.options.early_checkpoint, self.tracker.options.early_copy
        has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
        is_first_rank = (
            not (has_ranks and torch.distributed.get_rank()) and os.environ.get("RANK", "0") == "0"
        )
        if checkpoint and copy and is_first_rank:
            early_checkpoint.keep_copy(Path(checkpoint), Path(copy))

    def _write(self, random: int | None = None) -> None:
        began, tracker = time.monotonic(), self.tracker
        weights: dict[str, Piece | None] = {}
        moments: dict[str, Piece | None] = {}
        for tensor in tracker.model.tensors():
            weights[name := tensor.name] = tensor.weight()
            if tensor.has_master:
                weights[name := schema.master_name(name)] = tensor.master()
            moments.update({f"{key} of {name}": piece for key, piece in tensor.state().items()})
        schedules = tracker.model.schedules()
        record = schema.TrainerState(
            updates=tracker.updates,
            weights=fingerprints_of(weights),
            optimizer=fingerprints_of(moments),
            coarse=_coarse(weights | moments) if tracker.options.resumed and not tracker.updates else [],
            schedulers=sorted(made for made, _ in schedules),
            schedule_ended=any(total is not None and made >= total for made, total in schedules),
            statistics=self._batch_norm_statistics(),
            random=random,
        )
        tracker.records.write(record)
        self._seconds_spent += time.monotonic() - began

    def _batch_norm_statistics(self) -> schema.BatchNormStatistics:
        def norms_of(buffer: str) -> list[float]:
            views = [local_values(module._buffers.get(buffer)) for module in self.tracker.model.batch_norms()]
            return [norm or 0 for norm in norms(views)]

        return schema.BatchNormStatistics(
            batches=max(norms_of("num_batches_tracked"), default=0), means=sum(norms_of("running_mean"))
        )
