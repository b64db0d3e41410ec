"""Following a training by its batches, backward passes, updates and saves.

An update is all the optimizer steps that follow one or more backward passes, so that nested optimizers,
a step for each group and a dummy step before a load do not count. Reading a value waits for the GPU, so
values are read at a few updates only.
"""

from __future__ import annotations

import threading
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any, Literal

import torch

from . import pace, schema, signals
from .batches import sample_digests
from .forward import Forward
from .listener import Listener
from .listeners import LISTENERS
from .model import Model
from .records import Records
from .snapshots import Snapshots, UsedGradients
from .steps import DummySteps

_FIRST_PASSES = 5
"""The forward and backward passes that are recorded at the start, and in each update after a save."""
_MOST_PASSES_IN_AN_UPDATE = 128
_FIRST_UPDATES = 3
"""Weights and gradients are read at these, and later at each update that follows a power of two."""
_UPDATES_AFTER_A_SAVE = 3
"""Those that a resume trial repeats."""
_DENSE_RECORDS = 256
"""So many updates and passes each get a record. After them, one is written every `_SPARSE_SECONDS`."""
_SPARSE_SECONDS = 1
_MOST_OPTIMIZERS_FOR_CLEARING = 8
"""With more, each parameter has an optimizer of its own, and watching all their gradients is too slow."""
_SAVE_SECONDS, _SAVE_SHARE = 1, 0.005
"""The snapshots of saves may take so many seconds, and this share of the run's time on top."""


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def _unfreed(losses: Any) -> tuple[Any, ...]:
    """Leave out what a pipeline has kept only for its graph, with the memory of one random number."""

    def is_freed(loss: Any) -> bool:
        expected = getattr(getattr(loss, "grad_fn", None), "_input_metadata", None)
        return (
            expected is not None
            and loss.numel() == 1
            and list(expected[loss.output_nr].shape) != list(loss.shape)
        )

    return tuple(loss for loss in losses if not is_freed(loss))


def _scalar(losses: tuple[Any, ...]) -> float | None:
    """Return the value on which backward() is called, if that is one number."""
    loss: Any = losses[0] if losses else None
    loss = getattr(loss, "_local_tensor", loss)
    return float(loss.detach()) if type(loss) is torch.Tensor and loss.numel() == 1 else None


def _rank_and_world() -> tuple[int, int] | tuple[None, None]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None, None


class Tracker:
    """One process's training. `hooks.Gate` calls the public methods, one at a time."""

    def __init__(self, records: Records, options: schema.Options) -> None:
        self.records, self.options = records, options
        self.model = Model()
        self.snapshots = Snapshots(self.model, records)
        self.backwards = self.updates = 0
        self.active_at = self._began = time.monotonic()
        self.may_profile = True
        self.forward: Forward | None = Forward(with_samples=True)
        """The forward pass that is being recorded."""
        self._traits: set[schema.Trait] = set()
        self._training_thread: int | None = None
        self._gpu: Any = None
        """The device of the trained tensors. Any other might be one that this process has never used."""
        self._passes_since_update = self._passes_under_way = 0
        self._in_closure = self._is_timing = self._has_new_gradients = False
        self._dummy_steps = DummySteps()
        self._dummies_under_way = 0
        self._own_time, self._recorded_at = pace.OwnTime(), 0.0
        self._gradients_written_for = 0
        """The last update whose gradients were written."""
        self._used_gradients: weakref.WeakKeyDictionary[Any, UsedGradients] = weakref.WeakKeyDictionary()
        """By optimizer."""
        self._saved_after: int | None = None
        """The updates before the last save whose weights were written."""
        self._spent_on_saves = 0.0
        self.listeners = {kind: kind(self) for kind in LISTENERS}

    def tell_listener(self, kind: type[Listener], method: Callable[..., None], *arguments: Any) -> None:
        if kind not in self.listeners:
            return
        try:
            method(self.listeners[kind], *arguments)
        except Exception as error:
            signals.pass_on(error)
            del self.listeners[kind]
            place = traceback.extract_tb(error.__traceback__)[-1]
            self.records.write(schema.ListenerFailed(kind.name, f"{error!r:.300} in {place.name}"))

    def _announce(self, event: str, *arguments: Any) -> None:
        """Call the method of this name on every listener."""
        for kind in list(self.listeners):
            self.tell_listener(kind, getattr(kind, event), *arguments)

    def on_compile(self) -> None:
        self.may_profile = False
        self._announce("on_compile")

    def note(self, trait: schema.Trait) -> None:
        if trait not in self._traits:
            self._traits.add(trait)
            self.records.write(schema.TraitSeen(trait))

    def begin_training(self) -> None:
        if self._training_thread is not None:
            return
        self._training_thread = threading.get_ident()
        self.model.survey()
        self.records.write(schema.TrainingBegan(str(torch.__version__), *_rank_and_world()))

    def on_optimizer(self, optimizer: Any, _: None) -> None:
        self.model.add_optimizer(optimizer)
        if len(self.model.optimizers) == 1:
            self.model.find_modules()  # gc.freeze() may hide them later
            self.records.write(schema.OptimizerMade())
        self._announce("on_optimizer", optimizer)

    def on_batch(self, iterator: Any, batch: Any) -> None:
        self._own_time.see_batch()
        has_room = self.forward and len(self.forward.batches) < _MOST_PASSES_IN_AN_UPDATE
        if self.forward and has_room and (samples := sample_digests(batch)):
            self.forward.see_batch(samples)
        self._announce("on_batch", iterator, batch)

    def on_forward(self, module: Any, arguments: Any) -> None:
        if self.forward and not self._passes_under_way:
            self.forward.see_call(module, arguments)
            if self.backwards == 1 and self.may_profile:
                self.forward.profile()

    def on_differentiation(self) -> None:
        """Autograd runs for gradients that it returns, and does not accumulate."""
        self._dummy_steps.has_differentiated = self._has_new_gradients = True

    def before_backward(self, losses: Any) -> None:
        self.on_differentiation()
        self._passes_under_way += 1
        if self._passes_under_way > 1:  # activation checkpointing makes passes inside a pass
            return
        self._own_time.stop()
        losses, self._dummies_under_way = _unfreed(losses), 0
        if not self.updates:
            self._dummy_steps.see_pass([each for _, each in self.model.live_optimizers()])
        forward, self.forward = self.forward, None
        if forward:
            forward.end()
        self.begin_training()
        self.backwards += 1
        self._passes_since_update += 1
        self.active_at = time.monotonic()
        for used in self._used_gradients.values():
            used.drop_cleared()
        if forward:
            self.records.write(forward.record(self.backwards, self.updates, _scalar(losses)))
        self._announce("before_backward", losses)

    def after_backward(self) -> None:
        self._passes_under_way -= 1
        if self._passes_under_way:
            return
        if not self.updates and _is_power_of_two(self.backwards) and not self._in_closure:
            # No optimizer may ever step, or the trainer may update its weights by hand.
            self.snapshots.weights("backward", 0, self.backwards, with_values=self.backwards == 1)
            self.snapshots.gradients("backward", 0, self.backwards)
        is_due = self.backwards < _DENSE_RECORDS or self.active_at - self._recorded_at > _SPARSE_SECONDS
        if self._passes_since_update > 1 and is_due:
            self._recorded_at = self.active_at
            self.records.write(schema.Count(self.updates, self.backwards))
        self._announce("after_backward")
        self._watch_next_pass()

    def _watch_next_pass(self) -> None:
        in_first_update = not self.updates and self.backwards < _MOST_PASSES_IN_AN_UPDATE
        follows_a_save = self._follows_a_save() and self._passes_since_update < _FIRST_PASSES
        if in_first_update or self.backwards < _FIRST_PASSES or follows_a_save:
            self.forward = Forward(with_samples=in_first_update)

    def before_clipping(self) -> None:
        # In a closure, the update has begun before its backward pass.
        update = self.updates if self._in_closure else self.updates + 1
        if self._passes_since_update and self._gradients_written_for < update <= _FIRST_UPDATES:
            self._write_gradients(update, "clip")
        self._announce("before_clipping")

    def _write_gradients(self, update: int, when: Literal["clip", "step"]) -> None:
        is_very_first = update == 1 and not self._gradients_written_for
        self._gradients_written_for = update
        self.snapshots.gradients(when, update - 1, self.backwards, with_checksums=is_very_first)
        self.records.publish()

    def before_step(self, optimizer: Any, closure: Any) -> None:
        if self._passes_under_way:
            self.note("steps_in_backward")
            return
        is_own_step = not (self._dummies_under_way or closure or self._in_closure)
        follows_a_pass = bool(self._passes_since_update)
        if self._dummies_under_way or (is_own_step and self._dummy_steps.is_dummy(optimizer, follows_a_pass)):
            self._dummies_under_way += 1
            return
        self.model.replaced.discard(optimizer)
        if not self.updates:
            self.model.pass_over_replaced(optimizer)
        # Gradients may come from autograd.grad, as in a zero-bubble pipeline, or not from autograd at all.
        is_new = self._has_new_gradients or closure or not self._dummy_steps.has_differentiated
        if is_new and not self._in_closure:
            self._begin_update()
            self._in_closure = callable(closure)
        if self.updates and (self._passes_since_update or not self._in_closure):
            self._use_gradients(optimizer)

    def after_step(self, optimizer: Any) -> None:
        if self._dummies_under_way:
            self._dummies_under_way -= 1
            return
        was_in_closure, self._in_closure = self._in_closure, False
        if was_in_closure and self._passes_since_update:
            self._use_gradients(optimizer)
        if self.updates and not self._passes_under_way:
            self._announce("after_step", optimizer)
        if self._is_timing:
            self._own_time.start()

    def _follows_a_save(self) -> bool:
        saved_after = 0 if self.options.resumed else self._saved_after
        return saved_after is not None and self.updates < saved_after + _UPDATES_AFTER_A_SAVE

    def _is_read(self, update: int) -> bool:
        """Tell whether weights and gradients are read at an update, counted from 1."""
        return update <= _FIRST_UPDATES or update == self.options.stop or _is_power_of_two(update - 1)

    def _begin_update(self) -> None:
        self.begin_training()
        update, now = self.updates + 1, time.monotonic()
        if update == 1:
            self._describe_model()
        if self._is_read(update):
            # Before the second update, checksums are enough.
            self.snapshots.weights("update", self.updates, self.backwards, with_values=update != 2)
        self._announce("before_update", update)
        is_read = self._is_read(update) or self._follows_a_save()
        self._is_timing = update < _DENSE_RECORDS
        if is_read or self._is_timing or now - self._recorded_at > _SPARSE_SECONDS:
            self._write_update(may_wait=is_read)
            self._recorded_at = now
        self.updates, self.active_at = update, now
        if self.forward:
            self.forward.with_samples = False
        if is_read:
            self.records.publish()

    def _describe_model(self) -> None:
        for trait in self.model.traits():
            self.note(trait)
        self._gpu = self.model.gpu()
        if self._gpu is not None:
            self._own_time.use_gpu(self._gpu)

    def _write_update(self, may_wait: bool) -> None:
        seconds = self._own_time.take()
        record = schema.Update(
            updates=self.updates,
            backwards=self.backwards,
            rates=pace.learning_rates([each for _, each in self.model.live_optimizers()], may_wait),
            host_mb=pace.host_megabytes(),
            gpu_mb=None if self._gpu is None else pace.gpu_megabytes(self._gpu),
            loading=seconds.loading,
            own=seconds.on_host,
            own_gpu=seconds.on_gpu,
        )
        self.records.write(record)

    def _use_gradients(self, optimizer: Any) -> None:
        self._announce("before_step", optimizer)
        are_new = self._passes_since_update or self._gradients_written_for < self.updates
        self._passes_since_update, self._has_new_gradients = 0, False
        if are_new and self._is_read(self.updates):
            self._write_gradients(self.updates, "step")
        number = next((number for number, each in self.model.live_optimizers() if each is optimizer), -1)
        self.model.steps[number] += 1
        if self.model.steps[number] == 1:
            self.records.write(schema.Stepped(number))
        earlier = self._used_gradients.pop(optimizer, None)
        if earlier and earlier.uncleared:
            self.records.write(schema.Uncleared(earlier.uncleared, self.updates, self.backwards))
        has_few_optimizers = len(self.model.optimizers) <= _MOST_OPTIMIZERS_FOR_CLEARING
        if self.model.steps[number] < _FIRST_UPDATES and has_few_optimizers:
            self._used_gradients[optimizer] = UsedGradients(self.snapshots.used_by(number))

    def on_save(self) -> None:
        """Write the weights as they are saved, and watch the passes that a resume trial repeats."""
        in_training_thread = self._training_thread in (None, threading.get_ident())
        if self._passes_under_way or not in_training_thread or not self.model.optimizers:
            return
        self._announce("on_save")
        if self._saved_after == self.updates:
            return
        self.records.write(schema.Save(self.updates, self.backwards))
        began = time.monotonic()
        if not self.updates or self._spent_on_saves > _SAVE_SECONDS + _SAVE_SHARE * (began - self._began):
            return
        self.snapshots.weights("save", self.updates, self.backwards)
        self._spent_on_saves += time.monotonic() - began
        self._saved_after = self.updates
        self._watch_next_pass()

    def on_load(self) -> None:
        if self.options.resumed and not self.updates:
            self.note("loaded")

    def on_exit(self) -> None:
        self._announce("on_exit")
        if self.backwards or self.updates:
            self.records.write(schema.Count(self.updates, self.backwards))
