"""What happens before a backward pass: which data goes in, and whether ranks talk or draw at random."""

from __future__ import annotations

import ctypes
import sys
import zlib
from itertools import islice
from types import FrameType
from typing import Any

import torch

from . import schema
from .batches import digest_of, fields, row_digests

_MOST_INPUTS = 12
_MOST_EVALUATED_INPUTS = 4
_MOST_PROFILED_CALLS = 2_000_000
_COLLECTIVES = ("all_reduce", "all_gather", "all_to_all", "reduce_scatter", "send", "isend", "batch_isend")
_SAMPLING = ("multinomial", "gumbel_softmax")


def random_state() -> int:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return zlib.crc32(b"".join(ctypes.string_at(state.data_ptr(), state.numel()) for state in states))


class Forward:
    """One micro-batch's forward pass."""

    def __init__(self, with_samples: bool) -> None:
        self.with_samples = with_samples
        self.batches: list[int] = []
        self.samples: list[int] = []
        self.inputs: list[tuple[int, int]] = []
        """The digest and the number of rows of each tensor that came into a module from outside."""
        self.input_samples: list[int] = []
        self.evaluated: list[int] = []
        """The digests of the first tensors that came into a module without gradients."""
        self.traits: set[schema.Trait] = set()
        self._has_begun = False
        self._random_state: int | None = None
        self._calls = self._inputs_read = 0

    def see_batch(self, samples: list[int]) -> None:
        self.batches.append(digest_of(samples))
        if self.with_samples:
            self.samples += samples
        if not self._has_begun:
            self._random_state = random_state()

    def see_call(self, module: torch.nn.Module, arguments: Any) -> None:
        if self._random_state is None:
            self._random_state = random_state()
        self._has_begun = True
        parameters = [each for each in module._parameters.values() if each is not None]
        uses_autocast = torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu")
        if uses_autocast or any(each.dtype != torch.float32 for each in parameters):
            self.traits.add("low_precision")
        if not torch.is_grad_enabled() and any(each.requires_grad for each in parameters):
            self.traits.add("rollout")
        # A dispatch mode, such as that of selective checkpointing, would take our operations for the model's.
        if torch._C._len_torch_dispatch_stack():
            return
        if torch.is_grad_enabled():
            self._read_inputs(arguments)
        elif self.with_samples and not self.evaluated:
            first = islice(fields(arguments), _MOST_EVALUATED_INPUTS)
            self.evaluated = [digest_of(row_digests(field)) for field in first]

    def _read_inputs(self, arguments: Any) -> None:
        for field in fields(arguments):
            if (
                self._inputs_read < _MOST_INPUTS
                and isinstance(field, torch.Tensor)
                and not field.requires_grad
            ):
                self._inputs_read += 1
                rows = row_digests(field)
                if self.with_samples and not self.input_samples:
                    self.input_samples = rows
                if (seen := (digest_of(rows), len(rows))) not in self.inputs:
                    self.inputs.append(seen)

    def profile(self) -> None:
        """Note the functions that this pass calls, which needs no change to any of them."""
        if sys.getprofile() is None and "profiled" not in self.traits:
            self.traits.add("profiled")
            sys.setprofile(self._on_call)

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        self._calls += 1
        if self._calls > _MOST_PROFILED_CALLS:
            self.stop_profiling()
        elif event == "c_call":
            if getattr(function, "__name__", "") in _SAMPLING:
                self.traits.add("sampling")
        elif event == "call":
            name, file = frame.f_code.co_name, frame.f_code.co_filename
            if name in ("sample", *_SAMPLING) and "/torch/" in file:
                self.traits.add("sampling")
            elif name.startswith(_COLLECTIVES) and "/torch/distributed/" in file and _in_model(frame):
                self.traits.add("communicates")

    def stop_profiling(self) -> None:
        if sys.getprofile() == self._on_call:
            sys.setprofile(None)

    def end(self) -> None:
        self.stop_profiling()
        if self._random_state != random_state():
            self.traits.add("random")

    def record(self, number: int, updates: int, loss: float | None) -> schema.Backward:
        return schema.Backward(
            number=number,
            updates=updates,
            loss=loss,
            batches=self.batches,
            samples=self.samples,
            inputs=self.inputs,
            input_samples=self.input_samples,
            evaluated=self.evaluated,
            traits=sorted(self.traits),
        )


def _in_model(frame: FrameType | None) -> bool:
    """Tell whether a collective is the model's own, and not FSDP's, DDP's or one for logging."""
    while frame and "/torch/distributed/" in frame.f_code.co_filename:
        if "fsdp" in frame.f_code.co_filename:
            return False
        frame = frame.f_back
    if frame and frame.f_code.co_filename.endswith("/parallel/distributed.py"):
        return False
    while frame and frame.f_code.co_name != "forward":
        frame = frame.f_back
    return frame is not None
