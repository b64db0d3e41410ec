"""The forward passes of one traced update: what is fed in, what each module makes of it, and random draws."""

from __future__ import annotations

import ctypes
import random
import sys
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import eager_calls
from .fingerprints import Fingerprint, Fingerprinter, as_record, unseen
from .pieces import is_dtensor, key_of, piece_of
from .trace_batches import BatchFields, named_arguments
from .trace_schema import PRECISIONS, Mixing, Precision, TracedCalls, TracedForward

_MOST_WORK = 5000
"""Module calls in an update, after which no further pass is watched. That keeps it to a second or two."""
_VALUES_WORTH_A_CALL = 20_000_000
_MOST_CALLS_OF_A_MODULE = 8
"""Within one call of the model. Those after it are added to the last."""
_RECENT_TENSORS = 4
_MOST_COPIED, _WIDEST = 1 << 26, 1 << 19
_PER_SAMPLE = (nn.Linear, nn.Embedding, nn.LayerNorm, nn.GroupNorm, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class CallKey(NamedTuple):
    module: int
    """Its id. Modules have their names only once the training has begun."""
    repeat: int


@dataclass
class _Call:
    mixing: Mixing
    input: Fingerprint | None = None
    output: Fingerprint | None = None
    draws: int = 0


def _random_state() -> list[int]:
    """Return a digest of each of the default generators of torch, Python and NumPy."""
    with unseen():
        states = [
            torch.get_rng_state(),
            *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []),
        ]
        digests = [zlib.crc32(ctypes.string_at(state.data_ptr(), state.numel())) for state in states]
    digests.append(hash(random.getstate()[1]))
    if hasattr(generator := sys.modules.get("numpy.random"), "get_state"):
        state = generator.get_state(legacy=False)["state"]  # type: ignore[union-attr]
        digests.append(key_of(state.get("pos"), list(state.get("key", ())[:2])))
    return digests


def _is_cheap(values: Tensor) -> bool:
    """Reading must take little memory, even for a mask that is expanded to gigabytes."""
    needs_a_large_copy = values.numel() > _MOST_COPIED and not values.is_contiguous()
    return not needs_a_large_copy and (values.dim() == 1 or values.shape[-1] <= _WIDEST)


def _tensors_in(value: Any, depth: int = 0) -> Iterator[Tensor]:
    """Yield the plain tensors with several values that can be read without waiting for other ranks."""
    if is_dtensor(value) and not any(placement.is_partial() for placement in value.placements):
        value = value._local_tensor
    if type(value) is Tensor:
        is_dense = value.layout == torch.strided and not (value.is_nested or value.is_quantized)
        is_real = not (value.is_meta or value.is_complex() or value.is_inference())
        if is_dense and is_real and value.numel() > 1 and value.untyped_storage().size() and _is_cheap(value):
            yield value
    elif depth < 3 and isinstance(value, (list, tuple, Mapping)):
        for part in islice(value.values() if isinstance(value, Mapping) else value, 8):
            yield from _tensors_in(part, depth + 1)


def _mixing(module: nn.Module) -> Mixing:
    if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training:
        return "batch_norm"
    return "none" if type(module) in _PER_SAMPLE else "unknown"


def _added(total: Fingerprint | None, new: Fingerprint | None) -> Fingerprint | None:
    if total is None or new is None or total.numbers.device != new.numbers.device:
        return total or new
    with unseen():
        numbers = total.numbers + new.numbers
    shape = total.shape if total.shape == new.shape else ""
    return Fingerprint(
        numbers, total.size + new.size, shape, total.position if total.position == new.position else 0
    )


class ForwardTrace:
    """Nothing here waits for the GPU but the reading of batches and losses."""

    def __init__(self, fingerprinter: Fingerprinter) -> None:
        self.with_buffers = self.compiled = False
        self._fingerprinter = fingerprinter
        self._loaded, self._fed = BatchFields(), BatchFields()
        self._buffers: dict[tuple[int, str], Fingerprint] = {}
        self._calls: dict[CallKey, _Call] = {}
        self._gradients: dict[CallKey, Fingerprint | None] = {}
        self._directions: dict[CallKey, Fingerprint | None] = {}
        self._inputs: list[Fingerprint | None] = []
        """One for each call that is under way."""
        self._repeats: Counter[int] = Counter()
        self._recent: deque[tuple[weakref.ref[Tensor], int, Fingerprint]] = deque(maxlen=_RECENT_TENSORS)
        self._last_output: tuple[CallKey, Any, int] | None = None
        """With the autograd node that made it, and its place among that node's outputs."""
        self._is_watched = self._pass_has_calls = self._cut_short = False
        self._state, self._batch_digest = _random_state(), 0
        self._draws_before = self._draws_after = self.passes = 0
        self._work = 0.0
        self._values: set[tuple[str, str]] = set()
        """The device types and dtypes that have been seen."""
        self._loss: float | None = None

    def see_batch(self, batch: Any, in_training_thread: bool) -> None:
        self._loaded.add(batch)
        if in_training_thread:
            self.pass_over_draws()  # the loader's show in the batch

    def pass_over_draws(self) -> None:
        self._state = _random_state()

    def _draws(self, *facts: Any) -> int:
        """Return a digest if numbers have been drawn since the last look, and otherwise 0.

        Two trainings with the same digest gave the same numbers to the same samples.
        """
        before, self._state = self._state, _random_state()
        # A generator that is not in use need not be seeded.
        used = [each for each in self._state if each not in before]
        return key_of(used, self._batch_digest, self.compiled, facts) if used else 0

    def begin_call(self, module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if not self._inputs:
            if next(module.parameters(), None) is None:  # a transform, or a loss that may call the model
                return
            self._begin_outermost(module, arguments, keywords)
        self._inputs.append(None)
        if self._is_readable and (first := next(_tensors_in((arguments, keywords)), None)) is not None:
            self._inputs[-1] = self._fingerprint(first)

    def _begin_outermost(
        self, module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """Pass over evaluations and rollouts."""
        self._is_watched = torch.is_grad_enabled() or not any(
            each.requires_grad for each in module.parameters()
        )
        if not self._is_readable:
            return
        if not self._pass_has_calls:
            self._draws_before += self._draws()
        self._pass_has_calls = True
        with unseen():
            self._batch_digest = self._fed.add(named_arguments(module, arguments, keywords))
            if self.with_buffers:
                self._read_buffers(module)
        self._repeats.clear()
        if self._work > _MOST_WORK:
            self._cut_short, self._is_watched = True, False

    @property
    def is_passing_over(self) -> bool:
        return bool(self._inputs) and not self._is_watched

    @property
    def _is_readable(self) -> bool:
        is_transformed = torch._C._functorch.peek_interpreter_stack() is not None  # as under vmap
        return self._is_watched and not is_transformed and self._work < 2 * _MOST_WORK

    def _read_buffers(self, root: nn.Module) -> None:
        for module in root.modules():
            for key, buffer in module._buffers.items():
                if (id(module), key) not in self._buffers and (piece := piece_of(buffer)):
                    self._buffers[id(module), key] = self._fingerprinter.of_piece(piece)

    def end_call(self, module: nn.Module, output: Any) -> tuple[CallKey, Any, int] | None:
        """At the end of an outermost call, return the last output within it that will get a gradient."""
        if not self._inputs:
            return None
        given = self._inputs.pop()
        if self._is_readable:
            self._add_call(module, given, output)
        if self._inputs:
            return None
        if not self._is_watched:
            self.pass_over_draws()
        last, self._last_output = self._last_output, None
        return last

    def _add_call(self, module: nn.Module, given: Fingerprint | None, output: Any) -> None:
        self._repeats[id(module)] += 1
        key = CallKey(id(module), min(self._repeats[id(module)], _MOST_CALLS_OF_A_MODULE))
        call = self._calls.setdefault(key, _Call(_mixing(module)))
        values = next((each for each in _tensors_in(output) if each.is_floating_point()), None)
        call.input = _added(call.input, given)
        call.draws += self._draws(None if values is None else tuple(values.shape))
        self._work += 1
        if values is not None:
            call.output = _added(call.output, self._fingerprint(values))
            self._see_precision(values)
            is_passed_on = self._last_output and self._last_output[1:] == (values.grad_fn, values.output_nr)
            if values.dim() > 1 and values.grad_fn is not None and not is_passed_on:
                self._last_output = (key, values.grad_fn, values.output_nr)

    def _fingerprint(self, values: Tensor) -> Fingerprint:
        """One module's output is often the next one's input."""
        for reference, version, known in self._recent:
            if version == values._version and reference() is values:
                return known
        found = self._fingerprinter.of_activation(values)
        self._recent.append((weakref.ref(values), values._version, found))
        self._work += values.numel() / _VALUES_WORTH_A_CALL
        return found

    def _see_precision(self, values: Tensor) -> None:
        device = values.device.type
        self._values.add((device, str(values.dtype)))
        if torch.is_autocast_enabled(device):
            self._values.add((device, str(torch.get_autocast_dtype(device))))

    def see_gradient(self, key: CallKey, gradient: Any) -> None:
        if (values := next(_tensors_in(gradient), None)) is not None:
            for table, as_directions in ((self._gradients, False), (self._directions, True)):
                table[key] = _added(table.get(key), self._fingerprinter.of_activation(values, as_directions))

    def forget_calls(self) -> None:
        self._fed, self._draws_before = BatchFields(), 0
        for table in (self._calls, self._gradients, self._directions):
            table.clear()

    def end_pass(self, losses: tuple[Any, ...]) -> None:
        self._draws_after += self._draws()
        self.passes += 1
        self._pass_has_calls = False
        for loss in (getattr(each, "_local_tensor", each) for each in losses):
            if type(loss) is Tensor and loss.numel() == 1:
                self._loss = (self._loss or 0) + float(loss.detach())

    def record(self, update: int, modules: Mapping[int, str], batch_norm: bool) -> TracedForward:
        """`modules` has the names of the model's modules by their ids."""
        names = {
            key: _call_name(modules[key.module], key.repeat) for key in self._calls if key.module in modules
        }
        buffers = {
            _within(modules[module], key): each
            for (module, key), each in self._buffers.items()
            if module in modules
        }
        gradients, directions = (
            as_record({names[key]: each for key, each in table.items() if each and key in names})
            for table in (self._gradients, self._directions)
        )
        return TracedForward(
            update=update,
            passes=self.passes,
            buffers=as_record(buffers),
            loaded=self._loaded.fields,
            fed=self._fed.fields,
            calls=self._named_calls(names),
            output_gradients=gradients,
            directions=directions,
            draws_before=self._draws_before,
            draws_after=self._draws_after,
            precision=_coarsest(self._values | eager_calls.compiled_values),
            compiled=self.compiled,
            cut_short=self._cut_short or self._work >= 2 * _MOST_WORK,
            loss=self._loss,
            batch_norm=batch_norm,
        )

    def _named_calls(self, names: Mapping[CallKey, str]) -> TracedCalls:
        """Leave out wrappers and modules of no model. Their draws count for the next call."""
        calls: dict[str, _Call] = {}
        draws, waiting = {}, 0
        for key, call in self._calls.items():
            waiting += call.draws
            if key in names and names[key] not in calls:
                calls[names[key]] = call
                draws[names[key]], waiting = waiting, 0
        self._draws_after += waiting
        return TracedCalls(
            names=list(calls),
            inputs=as_record({name: call.input for name, call in calls.items() if call.input}),
            outputs=as_record({name: call.output for name, call in calls.items() if call.output}),
            mixing={name: call.mixing for name, call in calls.items() if call.mixing != "unknown"},
            draws={name: digest for name, digest in draws.items() if digest},
        )


def _coarsest(values: set[tuple[str, str]]) -> Precision:
    """Any kernel on a GPU may round float32 to TF32, and a model that was not seen may use anything."""
    seen = {dtype.removeprefix("torch.").replace("float64", "float32") for _, dtype in values}
    seen.update("tf32" for device, _ in values if device != "cpu")
    return next((each for each in reversed(PRECISIONS) if each in seen), "bfloat16")


def _call_name(module: str, repeat: int) -> str:
    return module if repeat == 1 else f"{module}#{repeat}"


def _within(module: str, key: str) -> str:
    return f"{module}.{key}" if module and not module.endswith(":") else module + key
