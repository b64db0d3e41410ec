"""The trace: the first updates, and those after some saves, recorded stage by stage."""

from __future__ import annotations

import math
import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from . import eager_calls, schema, trace_schema, wrapping
from .fingerprints import Fingerprint, Fingerprinter, as_record, fetched
from .listener import Listener
from .records import Records
from .trace_forward import CallKey, ForwardTrace
from .trace_scaling import GradientSamples

if TYPE_CHECKING:
    from .hooks import Gate
    from .training import Tracker

_FIRST_UPDATES, _UPDATES_AFTER_A_SAVE = 3, 2
_UPDATES_OF_A_RESUME_TRIAL = 3
_MOST_PASSES = 512
"""In one update. After more, the optimizer must be stepping where the probe cannot see it."""
_MOST_STEPS_IN_AN_UPDATE = 8
"""At which gradients are looked for. ZeRO shows those of one group at each."""
_ELEMENTWISE = (
    torch.optim.Adam,
    torch.optim.AdamW,
    torch.optim.SGD,
    torch.optim.RMSprop,
    torch.optim.Adagrad,
)


class _Calls:
    """Hands the modules' calls to the listener, but not those that recomputation makes in a backward pass."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.thread: int | None = None
        self.passing_over: int | None = None
        """The id of a module whose call is of no interest, as in a rollout. Those within are skipped."""

    def _tell(self, method: Any, *arguments: Any) -> None:
        if self._gate.tracker is None or TraceListener not in self._gate.tracker.listeners:
            eager_calls.unwatch(self)
        elif threading.get_ident() == self.thread and torch._C._current_graph_task_id() == -1:
            self._gate.tell_listener(TraceListener, method, *arguments)

    def call_begins(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if self.passing_over is None:
            self._tell(TraceListener.begin_call, module, arguments, keywords)

    def call_ends(self, module: Any, output: Any) -> None:
        if self.passing_over in (None, id(module)):
            self.passing_over = None
            self._tell(TraceListener.end_call, module, output)

    def compiled_code_ran(self) -> None:
        self._tell(TraceListener.see_compiled_code)

    def watch_gradient(self, key: CallKey, node: Any, place: int) -> None:
        def seatrial_hook(gradients: tuple[Any, ...]) -> None:
            self._gate.tell_listener(TraceListener, TraceListener.see_gradient, key, gradients[place])

        node.register_prehook(seatrial_hook)


class TraceListener(Listener):
    name = "trace"
    _calls: ClassVar[_Calls]

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._fingerprinter = Fingerprinter()
        self._starts, self._last = {1}, _FIRST_UPDATES
        """The updates at which a run of traced updates starts, and the last update that is to be traced."""
        self._last_save = 0
        self._forward: ForwardTrace | None = None
        """Of the update whose step has not come yet."""
        self._weights: dict[str, Fingerprint] = {}
        """Before the last update, if it was traced."""
        self._before_clipping: trace_schema.TracedGradients | None = None
        self._samples: GradientSamples | None = None
        self._steps = _MOST_STEPS_IN_AN_UPDATE
        self._with_gradient: set[str] = set()
        self._in_backward = False

    @classmethod
    def attach(cls, gate: Gate) -> None:
        cls._calls = _Calls(gate)
        wrapping.keep_uncompiled(_Calls._tell, _Calls.call_begins, _Calls.call_ends, _Calls.compiled_code_ran)

    @cached_property
    def _records(self) -> Records:
        records = Records(self.tracker.records.folder, trace_schema.SUFFIX)
        has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
        place = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if has_ranks else ()
        records.write(schema.TrainingBegan(str(torch.__version__), *place))
        return records

    @property
    def _optimizers(self) -> list[Any]:
        return [each for _, each in self.tracker.model.live_optimizers()]

    def _watch_next_update(self) -> None:
        self._forward = self._forward or ForwardTrace(self._fingerprinter)
        self._forward.with_buffers = self.tracker.updates + 1 in self._starts
        eager_calls.watch(self._calls)

    def on_optimizer(self, optimizer: Any) -> None:
        if not self.tracker.backwards and not self.tracker.updates:
            self._calls.thread = threading.get_ident()
            self._watch_next_update()

    def on_save(self) -> None:
        """Trace what follows the first save, and the last that leaves a resume trial steps to repeat."""
        done, stop = self.tracker.updates, self.tracker.options.stop
        if not self.tracker.options.saves or done == self._last_save:
            return
        spare = math.inf if stop is None else stop - done - _UPDATES_OF_A_RESUME_TRIAL
        if not self._last_save or 0 <= spare < done - self._last_save:
            self._starts.add(done + 1)
            self._last = max(self._last, done + _UPDATES_AFTER_A_SAVE)
            self._watch_next_update()
        self._last_save = done

    def on_batch(self, iterator: Any, batch: Any) -> None:
        if self._forward:
            self._forward.see_batch(batch, threading.get_ident() == self._calls.thread)

    def begin_call(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if self._forward:
            self._forward.begin_call(module, arguments, keywords)
            self._calls.passing_over = id(module) if self._forward.is_passing_over else None

    def end_call(self, module: Any, output: Any) -> None:
        if self._forward and (last := self._forward.end_call(module, output)):
            self._calls.watch_gradient(*last)

    def see_compiled_code(self) -> None:
        if self._forward:
            self._forward.compiled = True

    def see_gradient(self, key: CallKey, gradient: Any) -> None:
        if self._forward and self._in_backward:
            self._forward.see_gradient(key, gradient)
        elif self._forward and not (
            self.tracker.backwards or self.tracker.updates or torch.is_grad_enabled()
        ):
            # The gradient trains nothing. Nor did the pass, as when a pipeline finds out its tensors' shapes.
            self._forward.forget_calls()
            self._forward.pass_over_draws()

    def before_backward(self, losses: Any) -> None:
        self._in_backward = True
        self._before_clipping = None  # after an overflow, no step has used them
        if self._forward:
            self._forward.end_pass(losses)

    def after_backward(self) -> None:
        self._in_backward = False
        if self._forward:
            self._forward.pass_over_draws()
            self._samples = GradientSamples(self._optimizers)
            if self._forward.passes > _MOST_PASSES:
                self._forward = self._samples = None
                eager_calls.unwatch(self._calls)

    def before_clipping(self) -> None:
        if self._forward and not self._before_clipping:
            self._with_gradient = set()
            self._before_clipping = self._gradients(scale=1, before_clipping=True)

    def before_update(self, update: int) -> None:
        if not self._weights and update > self._last:
            return
        model = self.tracker.model
        pieces = {each.name: each.master() or each.weight() for each in model.trained()}
        weights = fetched(self._fingerprinter.of_pieces(pieces))
        if self._weights:
            elementwise = all(isinstance(each, _ELEMENTWISE) for each in self._optimizers)
            changes = as_record(_changes(self._weights, weights))
            self._records.write(trace_schema.TracedUpdate(update - 1, changes, elementwise))
        if update in self._starts:
            others = {each.name: each.weight() for each in model.tensors() if each.name not in pieces}
            dtypes = {name: str(piece.tensor.dtype) for name, piece in {**pieces, **others}.items() if piece}
            record = trace_schema.TracedWeights(
                update=update,
                trained=as_record(weights),
                others=as_record(self._fingerprinter.of_pieces(others)),
                dtypes={
                    name: each.removeprefix("torch.")
                    for name, each in dtypes.items()
                    if each != "torch.float32"
                },
            )
            self._records.write(record)
        self._weights = weights if update <= self._last else {}
        if not self._weights:
            self._fingerprinter = Fingerprinter()  # frees the tables of signs
        self._steps = 0 if self._weights else _MOST_STEPS_IN_AN_UPDATE
        self._records.publish()

    def before_step(self, optimizer: Any) -> None:
        if self._steps >= _MOST_STEPS_IN_AN_UPDATE:
            return
        self._steps += 1
        update = self.tracker.updates
        gradients, self._before_clipping = self._before_clipping, None
        if self._steps == 1 and not gradients:
            self._with_gradient = set()
        # GradScaler leaves the unscaling to a fused optimizer.
        scale = getattr(optimizer, "grad_scale", None)
        gradients = gradients or self._gradients(1 if scale is None else float(scale), before_clipping=False)
        if self._steps == 1 or gradients.trained.names:
            self._records.write(replace(gradients, update=update))
        if self._steps == 1:
            self._end_forward(update)
        self._records.publish()

    def _end_forward(self, update: int) -> None:
        forward, self._forward, self._samples = self._forward, None, None
        if forward:
            model = self.tracker.model
            names = {id(module): name for name, module in model.named_modules()}
            self._records.write(
                forward.record(update, names, any(each.training for each in model.batch_norms()))
            )
        if update < self._last:
            self._watch_next_update()
        else:
            eager_calls.unwatch(self._calls)

    def _gradients(self, scale: float, before_clipping: bool) -> trace_schema.TracedGradients:
        """Return those that have not been read in this update."""
        tensors = [each for each in self.tracker.model.tensors() if each.name not in self._with_gradient]
        trained = {each.name: each.gradient() for each in tensors if each.holder}
        others = {each.name: each.accumulated() for each in tensors if not (each.holder or each.frozen)}
        self._with_gradient.update(others, (name for name, piece in trained.items() if piece))
        tables = (as_record(self._fingerprinter.of_pieces(each), 1 / scale) for each in (trained, others))
        scaled_by = self._samples.factor_since() if self._samples and not before_clipping else None
        return trace_schema.TracedGradients(0, next(tables), next(tables), before_clipping, scaled_by)


def _changes(before: dict[str, Fingerprint], after: dict[str, Fingerprint]) -> dict[str, Fingerprint]:
    """Projections are linear, so no copy of the weights is needed. The norm of a change stays unknown."""
    changes = {}
    for name, now in after.items():
        if name in before and before[name][1:] == now[1:]:
            numbers = now.numbers - before[name].numbers
            numbers[-1] = math.nan
            changes[name] = now._replace(numbers=numbers)
    return changes
