"""For the gradient check's own run: every rank, at every shape, gets one batch and one random state.

The mean of equal gradients is that gradient, so it no longer depends on how many data-parallel ranks there
are. This is the only part of the probe that changes a training or waits, and no judged run loads it.
"""

from __future__ import annotations

import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import dataloader

from . import wrapping

_SEED = 1234
_WAIT_SECONDS = 600
"""How long a rank waits for the first rank's batch."""


class _DefaultGenerator(TorchFunctionMode):  # type: ignore[misc]
    """Draw from the default generator, where the trainer has seeded one of its own by rank or by sample."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = {name: value for name, value in (keywords or {}).items() if name != "generator"}
        return function(*arguments, **keywords)


def _shared(batch: Any, path: Path, writes: bool) -> Any:
    if writes and not path.exists():
        torch.serialization.save(batch, path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    # Listing the folder makes NFS look for the file again.
    deadline = time.monotonic() + _WAIT_SECONDS
    while path not in path.parent.iterdir() and time.monotonic() < deadline:
        time.sleep(0.1)
    # The trainer's own first rank wrote this file, from the trainer's own classes.
    return torch.load(path, weights_only=False)


def give_every_rank_one_batch(folder: str) -> None:
    """The first rank of the smallest shape leaves the first batch of each loader in `folder`."""
    fetch, mode = dataloader._BaseDataLoaderIter.__next__, _DefaultGenerator()
    datasets: list[Any] = []

    def seatrial_hook(iterator: Any) -> Any:
        batch = fetch(iterator)
        if torch.utils.data.get_worker_info() is not None:
            return batch
        if not datasets:
            mode.__enter__()
        if not any(iterator._dataset is known for known in datasets):
            datasets.append(iterator._dataset)
        number = next(place for place, known in enumerate(datasets) if known is iterator._dataset)
        first = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
        batch = _shared(batch, Path(folder, f"batch-{number}.pt"), first)
        torch.manual_seed(_SEED)
        random.seed(_SEED)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(_SEED)
        return batch

    wrapping.replace(dataloader._BaseDataLoaderIter, "__next__", seatrial_hook)
