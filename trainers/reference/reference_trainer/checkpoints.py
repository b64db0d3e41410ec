"""Saving and resuming with torch.distributed.checkpoint, in OmniDreams' folder layout."""

import os
from pathlib import Path
from typing import Any

from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.optim import Optimizer

from reference_trainer import log


class Checkpoints:
    def __init__(self, job_name: str, model: nn.Module, optimizer: Optimizer, rank: int) -> None:
        if not (root := os.environ.get("IMAGINAIRE_OUTPUT_ROOT")):
            raise RuntimeError("IMAGINAIRE_OUTPUT_ROOT is not set. Set it to the folder for checkpoints.")
        self.folder = Path(root) / "reference" / job_name / "checkpoints"
        self.latest = self.folder / "latest_checkpoint.txt"
        self.model, self.optimizer, self.rank = model, optimizer, rank

    def resume(self) -> int:
        """Load the latest checkpoint, if there is one, and return the number of steps already made."""
        if not self.latest.exists():
            return 0
        state = self._state(step=0)
        load(state, checkpoint_id=self.folder / self.latest.read_text().strip())
        # The command line, not the checkpoint, decides the optimizer's settings.
        state["optimizer"]["param_groups"] = self._state(step=0)["optimizer"]["param_groups"]
        set_state_dict(
            self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        log.rank_zero.info(f"Resuming from iteration {state['step']}")
        return int(state["step"])

    def save(self, step: int) -> None:
        path = self.folder / f"iter_{step:09d}"
        # This returns once every rank's shard and the metadata are written.
        save(self._state(step), checkpoint_id=path)
        if self.rank == 0:
            pending = self.latest.with_suffix(".tmp")
            pending.write_text(f"{path.name}\n")
            pending.replace(self.latest)
        log.rank_zero.info(f"Saved checkpoint to {path}")

    def _state(self, step: int) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "step": step}
