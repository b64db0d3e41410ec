"""Failures on request, so that whatever watches a training can be tested against real ones."""

import os
import signal
import time

import torch
from torch import Tensor

from reference_trainer.config import Fault


def _active(fault: Fault, rank: int, step: int) -> str:
    return fault.kind if rank == fault.rank and step >= fault.at_iter else "none"


def strike(fault: Fault, rank: int, step: int, latents: Tensor) -> None:
    """Called before the forward pass, so that the other ranks are left waiting in a collective."""
    match _active(fault, rank, step):
        case "nan":
            latents.fill_(torch.nan)
        case "crash":
            raise RuntimeError(f"Injected crash on rank {rank} at iteration {step}")
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            _hang()
        case "oom":
            # More than any address space, so the allocator refuses it and the node's other jobs are safe.
            torch.empty(2**59, dtype=torch.uint8, device=latents.device)


def loader_delay(fault: Fault, rank: int, step: int) -> float:
    return fault.seconds if _active(fault, rank, step) == "slow_loader" else 0.0


def _hang() -> None:
    while True:
        time.sleep(60)
