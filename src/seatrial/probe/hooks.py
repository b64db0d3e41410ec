"""Where the probe attaches to torch. No hook may raise, and none may be compiled."""

from __future__ import annotations

import atexit
import functools
import os
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import dataloader

from . import collectives
from .imports import after_import
from .records import Records
from .training import Training

is_compiling = torch.compiler.is_compiling
Hook = Callable[..., None]


class Hooks:
    """While torch.compile traces a hook, the hook does nothing, so that the compiled graph is the same."""

    def __init__(self, records: Records, options: dict[str, Any]) -> None:
        self.records, self.options = records, options
        self.training: Training | None = Training(records, options)
        self._deliver = self._deliver_now
        self._compiles = self._busy = False
        self._turn = threading.RLock()
        self._forward_hook: Any = None
        self._code: list[CodeType] = [Hooks.tell.__code__, Hooks.on_forward.__code__]

    def tell(self, event: str, *arguments: Any) -> None:
        if not is_compiling() and self.training is not None:
            self._deliver(event, *arguments)

    def _deliver_now(self, event: str, *arguments: Any) -> None:
        """A thread that fetches batches ahead waits its turn, so that no event is lost."""
        with self._turn:
            self._handle(event, *arguments)

    def _handle(self, event: str, *arguments: Any) -> None:
        training = self.training
        if training is None or self._busy or torch.jit.is_tracing():
            return
        self._busy = True
        try:
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                training.note("cuda_graphs")
                return
            getattr(training, event)(*arguments)
            if event != "on_forward":
                self._follow_forward(training.forward is not None and not self._compiles)
        except Exception as error:
            # What a trainer feeds its model can be anything, and the other records do not depend on it.
            if event in ("on_forward", "on_batch", "on_epoch"):
                training.note("unreadable_data")
            else:
                self._give_up(error)
        finally:
            self._busy = False

    def _give_up(self, error: Exception) -> None:
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.records.write("fault", message=f"{error!r} in {place.name}"[:300])
        self._stop_forward()
        self.training = None

    def _follow_forward(self, wanted: bool) -> None:
        """Hook every module's forward pass, but only while that is needed and nothing is being compiled."""
        if wanted and not self._forward_hook:
            self._forward_hook = torch.nn.modules.module.register_module_forward_pre_hook(self.on_forward)
        elif self._forward_hook and not wanted:
            self._forward_hook.remove()
            self._forward_hook = None

    def _stop_forward(self) -> None:
        self._follow_forward(False)
        if self.training and self.training.forward:
            self.training.forward.stop_profiling()

    def on_forward(self, module: Any, arguments: Any) -> None:
        self.tell("on_forward", module, arguments)

    def wrap(self, owner: Any, name: str, before: Hook | None = None, after: Hook | None = None) -> None:
        """Call `before` with a function's arguments, and `after` with its first argument and its result."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
            if before is not None and not is_compiling():
                before(*arguments, **keywords)
            result = original(*arguments, **keywords)
            if after is not None and not is_compiling():
                after(arguments, result)
            return result

        self.keep_uncompiled(seatrial_hook, before, after)
        setattr(owner, name, seatrial_hook)

    def keep_uncompiled(self, *functions: Hook | None) -> None:
        self._code += [function.__code__ for function in functions if function]
        if self._compiles:
            for code in self._code:
                torch._dynamo.eval_frame.skip_code(code)

    def on_compile(self) -> None:
        if self._compiles or self.training is None:
            return
        import torch._dynamo

        self._compiles, self.training.may_profile = True, False
        self._stop_forward()
        self._deliver = torch.compiler.disable(self._deliver_now)
        # This is the last Python that runs before a compiled module.
        compiled = torch._dynamo.eval_frame.OptimizedModule
        call = vars(compiled).get("__call__") or (
            lambda module, *a, **k: torch.nn.Module.__call__(module, *a, **k)
        )
        compiled.__call__ = call
        self.wrap(compiled, "__call__", lambda module, *a, **k: self.tell("on_forward", module, (a, k)))

    def on_fork(self) -> None:
        """Start afresh in a child, which may be a loader's worker or may become a rank."""
        self._stop_forward()
        self.training, self._busy = Training(self.records, self.options), False
        self._turn = threading.RLock()


def install(records: Records, options: dict[str, Any]) -> None:
    if options["same_batch"]:
        from .same_batch import give_every_rank_one_batch

        give_every_rank_one_batch(options["same_batch"])
    hooks = Hooks(records, options)
    tell, wrap = hooks.tell, hooks.wrap
    backward = torch.autograd.backward

    @functools.wraps(backward)
    def seatrial_hook(tensors: Any, *arguments: Any, **keywords: Any) -> Any:
        tell("before_backward", tensors)
        try:
            return backward(tensors, *arguments, **keywords)
        finally:
            tell("after_backward")

    def before_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        tell("before_step", optimizer, keywords.get("closure", arguments[1] if len(arguments) > 1 else None))

    def after_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        tell("after_step", optimizer)

    def clip(*arguments: Any, **keywords: Any) -> None:
        tell("before_clipping")

    def save(*arguments: Any, **keywords: Any) -> None:
        tell("on_save")

    def load(*arguments: Any, **keywords: Any) -> None:
        tell("on_load")

    def compile(*arguments: Any, **keywords: Any) -> None:
        try:
            hooks.on_compile()
        except Exception as error:
            hooks._give_up(error)

    def in_safetensors(module: ModuleType) -> None:
        wrap(module, "save_file", save)

    torch.autograd.backward = seatrial_hook
    hooks.keep_uncompiled(seatrial_hook, before_step, after_step)
    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)
    wrap(torch.optim.Optimizer, "__init__", after=lambda given, _: tell("on_optimizer", given[0]))
    wrap(torch.optim.Optimizer, "state_dict", save)
    wrap(torch.optim.Optimizer, "load_state_dict", load)
    wrap(torch, "save", save)
    wrap(torch, "compile", compile)
    for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"):
        if hasattr(torch.nn.utils, name):
            wrap(torch.nn.utils, name, clip)
    wrap(
        dataloader.DataLoader, "__iter__", after=lambda given, iterator: tell("on_epoch", iterator, given[0])
    )
    wrap(
        dataloader._BaseDataLoaderIter,
        "__next__",
        after=lambda given, batch: tell("on_batch", given[0], batch),
    )
    after_import("safetensors.torch", in_safetensors)
    after_import(
        "torch.distributed.fsdp",
        lambda module: wrap(module.FullyShardedDataParallel, "clip_grad_norm_", clip),
    )
    atexit.register(tell, "on_exit")
    os.register_at_fork(after_in_child=hooks.on_fork)
    with suppress(AttributeError):  # a torch without torch.distributed
        collectives.watch(records, lambda: hooks.training.active_at if hooks.training else 0)
