"""Whether the trained model draws random numbers in evaluation mode, as when its dropout stays on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import torch

from . import eager_calls, schema, wrapping
from .forward import random_state
from .listener import Listener

if TYPE_CHECKING:
    from .hooks import Gate
    from .training import Tracker

_MOST_TRIES = 4
"""A trainer may put a frozen part into evaluation mode at every step."""


class Evaluation(Listener):
    """Watches modules from a call of eval() until one evaluating pass has ended, or training goes on."""

    name = "evaluation"
    _gate: ClassVar[Gate]

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._tries_left = _MOST_TRIES
        self._calls: list[tuple[int, int]] = []
        """The id of each module that is running, outermost first, and the random state at its start."""

    @classmethod
    def attach(cls, gate: Gate) -> None:
        cls._gate, original = gate, torch.nn.Module.eval

        def seatrial_hook(module: Any) -> Any:
            gate.tell_listener(cls, cls.on_eval, module)
            return original(module)

        wrapping.replace(torch.nn.Module, "eval", seatrial_hook)

    def on_eval(self, module: Any) -> None:
        if self._tries_left and self.tracker.model.optimizers and _is_trained(module):
            self._tries_left -= 1
            eager_calls.watch(self)

    def call_begins(self, module: Any, arguments: Any, keywords: Any) -> None:
        self._gate.tell_listener(Evaluation, Evaluation._enter, module)

    def call_ends(self, module: Any, output: Any) -> None:
        self._gate.tell_listener(Evaluation, Evaluation._leave, module)

    def compiled_code_ran(self) -> None:
        """What it draws counts for the module that has called it."""

    def _enter(self, module: Any) -> None:
        # A dispatch mode would take our reading of the state for an operation of the model's.
        if torch.is_grad_enabled() or torch._C._len_torch_dispatch_stack():
            return
        if self._calls or (not module.training and _is_trained(module)):
            self._calls.append((id(module), random_state()))

    def _leave(self, module: Any) -> None:
        if not self._calls or self._calls[-1][0] != id(module):
            return
        has_drawn = self._calls.pop()[1] != random_state()
        if has_drawn:
            self.tracker.records.write(schema.RandomEvaluation(type(module).__name__))
        if has_drawn or not self._calls:
            self._tries_left = 0
            self._stop_watching()

    def before_backward(self, losses: Any) -> None:
        self._stop_watching()

    def _stop_watching(self) -> None:
        eager_calls.unwatch(self)
        self._calls = []


def _is_trained(module: Any) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
