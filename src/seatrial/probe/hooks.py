"""Where the probe attaches to torch, and the one gate through which every event reaches its code."""

from __future__ import annotations

import atexit
import inspect
import os
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import dataloader

from . import background, collectives, eager_calls, schema, signals, wrapping
from .imports import after_import
from .listener import Listener
from .listeners import LISTENERS
from .pace import keep_forever
from .records import Records
from .training import Tracker

is_compiling = torch.compiler.is_compiling
Handler = Callable[..., None]
"""A method of Tracker."""

_OF_DATA = (Tracker.on_batch, Tracker.on_forward)
"""What a trainer feeds its model can be anything, and the other records do not depend on it."""
_ENGINE_ARGUMENTS = (
    "tensors",
    "grad_tensors",
    "keep_graph",
    "create_graph",
    "inputs",
    "allow_unreachable",
    "accumulate_grad",
)


class Gate:
    """Hands events to the tracker one at a time, and only when that is safe.

    While torch.compile traces a hook, the hook does nothing, so that the compiled graph is the same.
    """

    def __init__(self, records: Records, options: schema.Options) -> None:
        self._records, self._options = records, options
        self.tracker: Tracker | None = Tracker(records, options)
        self._deliver = self._deliver_in_turn
        self._turn = threading.RLock()
        self._compiles = self._busy = self._parent_uses_cuda = False
        self._captures = 0
        self._forward_hook: Any = None
        wrapping.keep_uncompiled(Gate.tell, Gate.tell_listener, Gate._on_forward)

    def tell(self, handler: Handler, *arguments: Any) -> None:
        if not is_compiling() and self.tracker is not None:
            self._deliver(handler, *arguments)

    def tell_listener(self, kind: type[Listener], method: Handler, *arguments: Any) -> None:
        """Call a method of one listener, from a hook that it has attached."""
        self.tell(Tracker.tell_listener, kind, method, *arguments)

    def _deliver_in_turn(self, handler: Handler, *arguments: Any) -> None:
        """A thread that fetches batches ahead waits its turn, so that no event is lost."""
        with self._turn:
            if self.tracker is None or self._busy or torch.jit.is_tracing():
                return
            self._busy = True
            try:
                self._handle(self.tracker, handler, arguments)
            finally:
                self._busy = False

    def _handle(self, tracker: Tracker, handler: Handler, arguments: tuple[Any, ...]) -> None:
        try:
            if self._captures or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
                if handler not in (Tracker.on_batch, Tracker.tell_listener, Tracker.on_differentiation):
                    tracker.note("cuda_graphs")
                return
            handler(tracker, *arguments)
            if handler is not Tracker.on_forward:
                self._follow_forward(tracker.forward is not None)
        except Exception as error:
            signals.pass_on(error)
            if handler in _OF_DATA:
                tracker.note("unreadable_data")
            else:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        place = traceback.extract_tb(error.__traceback__)[-1]
        self._records.write_fault(f"{error!r} in {place.name}")
        self._stop_following_forward()
        self.tracker = None

    def _follow_forward(self, wanted: bool) -> None:
        """See each module's call, but only while that is needed. A global hook would get compiled."""
        if self._compiles:
            (eager_calls.watch if wanted else eager_calls.unwatch)(self)
        elif wanted and not self._forward_hook:
            self._forward_hook = torch.nn.modules.module.register_module_forward_pre_hook(self._on_forward)
        elif self._forward_hook and not wanted:
            self._forward_hook.remove()
            self._forward_hook = None

    def _stop_following_forward(self) -> None:
        self._follow_forward(False)
        if self.tracker and self.tracker.forward:
            self.tracker.forward.stop_profiling()

    def _on_forward(self, module: Any, arguments: Any) -> None:
        self.tell(Tracker.on_forward, module, arguments)

    def call_begins(self, module: Any, arguments: Any, keywords: Any) -> None:
        self.tell(Tracker.on_forward, module, (arguments, keywords))

    def call_ends(self, module: Any, output: Any) -> None:
        """Only a call's inputs are read."""

    def compiled_code_ran(self) -> None:
        """Its inputs have been seen if a module took them."""

    def on_compile(self) -> None:
        if self._compiles or self.tracker is None:
            return
        try:
            self._stop_following_forward()
            self._compiles = True
            self.tracker.on_compile()
            self._deliver = torch.compiler.disable(self._deliver_in_turn)
            self._follow_forward(self.tracker.forward is not None)
        except Exception as error:
            self._give_up(error)

    def before_capture(self) -> None:
        """Wait until none of our code runs in any thread, and keep it so until `after_capture`."""
        background.pause()
        with self._turn:
            self._captures += 1

    def after_capture(self) -> None:
        with self._turn:
            self._captures = max(self._captures - 1, 0)
        background.resume()

    def before_fork(self) -> None:
        self._parent_uses_cuda = self._parent_uses_cuda or torch.cuda.is_initialized()

    def in_forked_child(self) -> None:
        """Start afresh, since the child may become a rank. Without CUDA it cannot, and is left alone."""
        self._turn, self._busy = threading.RLock(), False
        self._stop_following_forward()
        keep_forever(self.tracker)
        self.tracker = None if self._parent_uses_cuda else Tracker(self._records, self._options)

    def active_at(self) -> float:
        return self.tracker.active_at if self.tracker else 0


def _tell_before(gate: Gate, owner: Any, name: str, handler: Handler) -> None:
    original = getattr(owner, name)

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        gate.tell(handler)
        return original(*arguments, **keywords)

    wrapping.replace(owner, name, seatrial_hook)


def _tell_after(gate: Gate, owner: type, name: str, handler: Handler) -> None:
    """Wrap a method. The handler gets the instance and the method's result."""
    original = getattr(owner, name)

    def seatrial_hook(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(self, *arguments, **keywords)
        gate.tell(handler, self, result)
        return result

    wrapping.replace(owner, name, seatrial_hook)


def _watch_backward(gate: Gate) -> None:
    """Every pass goes through autograd's engine, whether by backward() or, as in Megatron, directly."""
    base: Any = torch._C._ImperativeEngine

    def seatrial_hook(engine: Any, *arguments: Any, **keywords: Any) -> Any:
        given = dict(zip(_ENGINE_ARGUMENTS, arguments), **keywords)
        if any(getattr(each, "is_meta", False) for each in given.get("tensors", ())):
            # Such a pass has no values and trains nothing. Trainers count their FLOPs with one.
            return base.run_backward(engine, *arguments, **keywords)
        if not given.get("accumulate_grad"):
            gate.tell(Tracker.on_differentiation)
            return base.run_backward(engine, *arguments, **keywords)
        gate.tell(Tracker.before_backward, given.get("tensors", ()))
        try:
            return base.run_backward(engine, *arguments, **keywords)
        finally:
            gate.tell(Tracker.after_backward)

    wrapping.keep_uncompiled(seatrial_hook)
    watched = type(base.__name__, (base,), {"run_backward": seatrial_hook})
    torch.autograd.Variable._execution_engine = watched()


def _watch_steps(gate: Gate) -> None:
    # These end a compiled graph at each step anyway. Ending it just before lets our hooks run uncompiled.
    kinds = (each for each in vars(torch.optim).values() if isinstance(each, type))
    breaking = tuple(each for each in kinds if "differentiable" in inspect.signature(each).parameters)

    def before_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        if is_compiling() and type(optimizer) in breaking:
            torch._dynamo.graph_break()
        closure = keywords.get("closure", arguments[1] if len(arguments) > 1 else None)
        gate.tell(Tracker.before_step, optimizer, closure)

    def after_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        gate.tell(Tracker.after_step, optimizer)

    wrapping.keep_uncompiled(before_step, after_step)
    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)
    _tell_after(gate, torch.optim.Optimizer, "__init__", Tracker.on_optimizer)


def _watch_clipping(gate: Gate) -> None:
    for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"):
        if hasattr(torch.nn.utils, name):
            _tell_before(gate, torch.nn.utils, name, Tracker.before_clipping)
    after_import(
        "torch.distributed.fsdp",
        lambda fsdp: _tell_before(
            gate, fsdp.FullyShardedDataParallel, "clip_grad_norm_", Tracker.before_clipping
        ),
    )
    after_import(
        "megatron.core.optimizer.clip_grads",
        lambda module: _tell_before(gate, module, "clip_grad_by_total_norm_fp32", Tracker.before_clipping),
    )


def _watch_saves_and_loads(gate: Gate) -> None:
    _tell_before(gate, torch, "save", Tracker.on_save)
    _tell_before(gate, torch.optim.Optimizer, "state_dict", Tracker.on_save)
    _tell_before(gate, torch.optim.Optimizer, "load_state_dict", Tracker.on_load)
    after_import("safetensors.torch", lambda module: _tell_before(gate, module, "save_file", Tracker.on_save))


def _watch_compile(gate: Gate) -> None:
    compile = torch.compile

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        if not is_compiling():
            gate.on_compile()
        return compile(*arguments, **keywords)

    wrapping.replace(torch, "compile", seatrial_hook)


def _watch_capture_begin(gate: Gate) -> None:
    begin = torch.cuda.CUDAGraph.capture_begin

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        gate.before_capture()
        try:
            return begin(*arguments, **keywords)
        except BaseException:
            gate.after_capture()
            raise

    wrapping.replace(torch.cuda.CUDAGraph, "capture_begin", seatrial_hook)


def _watch_capture_end(gate: Gate) -> None:
    end = torch.cuda.CUDAGraph.capture_end

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        try:
            return end(*arguments, **keywords)
        finally:
            gate.after_capture()

    wrapping.replace(torch.cuda.CUDAGraph, "capture_end", seatrial_hook)


def install(records: Records, options: schema.Options) -> None:
    if options.same_batch:
        from .same_batch import give_every_rank_one_batch

        give_every_rank_one_batch(options.same_batch, records)
    gate = Gate(records, options)
    # What keeps the training safe comes first, in case this torch lacks something that is wrapped later.
    os.register_at_fork(before=gate.before_fork, after_in_child=gate.in_forked_child)
    _watch_capture_end(gate)
    _watch_capture_begin(gate)
    _watch_compile(gate)
    _watch_backward(gate)
    _watch_steps(gate)
    _watch_clipping(gate)
    _watch_saves_and_loads(gate)
    _tell_after(gate, dataloader._BaseDataLoaderIter, "__next__", Tracker.on_batch)
    for listener in LISTENERS:
        listener.attach(gate)
    atexit.register(gate.tell, Tracker.on_exit)
    with suppress(AttributeError):  # a torch without torch.distributed
        collectives.watch(records, gate.active_at)
