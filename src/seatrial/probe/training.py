"""Following a training by its batches, backward passes, updates and saves.

An update is all the optimizer steps that follow one or more backward passes, so that nested optimizers,
a step for each group and the dummy step of torch.distributed.checkpoint do not count. Reading a value waits
for the GPU, so values are read at a few updates only.
"""

from __future__ import annotations

import sys
import threading
import time
import traceback
import weakref
from typing import Any

import torch

from . import pace
from .batches import digest_of, sample_digests
from .forward import Forward, random_state
from .model import Model
from .records import Records
from .snapshots import Snapshots, Uncleared

FIRST_PASSES, FIRST_UPDATES, FIRST_BATCHES, DENSE_UPDATES = 5, 3, 24, 256
AFTER_A_SAVE = 3
_MOST_PASSES_IN_AN_UPDATE, _MOST_LOADERS = 128, 16


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def _is_dummy_step() -> bool:
    """Tell whether torch.distributed.checkpoint is stepping an optimizer only to give it its state."""
    return any(
        frame.f_code.co_name == "_init_optim_state" for frame, _ in traceback.walk_stack(sys._getframe())
    )


class Training:
    def __init__(self, records: Records, options: dict[str, Any]) -> None:
        self.records, self.options = records, options
        self.model = Model()
        self.snapshots = Snapshots(self.model, records)
        self.backwards = self.updates = 0
        self.active_at = time.monotonic()
        self.may_profile = True
        self.forward: Forward | None = Forward(with_samples=True)
        self._began = time.monotonic()
        self._thread: int | None = None
        self._pending = self._depth = 0
        """The backward passes since the last update, and those under way."""
        self._in_closure = self._timing = False
        self._own_time, self._noted_at = pace.OwnTime(), 0.0
        self._unclipped = 0
        """The last update whose gradients were written."""
        self._uncleared: dict[int, Uncleared] = {}
        self._loaders: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()
        self._epochs: list[tuple[weakref.ref[Any], list[int]]] = []
        self._saved: tuple[int, float] | None = None
        """After which update the state was last written for a save, and when."""
        self._saves, self._spent_on_saves = 0, 0.0
        self._kept: list[Any] = []
        self._traits: set[str] = set()

    def note(self, trait: str) -> None:
        if trait not in self._traits:
            self._traits.add(trait)
            self.records.write("trait", name=trait)

    def _look_around(self) -> None:
        if self._thread is not None:
            return
        self._thread = threading.get_ident()
        self.model.find_modules()
        self.model.choose_roots()
        group = torch.distributed
        joined = group.is_available() and group.is_initialized()
        place = {"rank": group.get_rank(), "world": group.get_world_size()} if joined else {}
        self.records.write("training", torch=str(torch.__version__), **place)

    def on_optimizer(self, optimizer: Any) -> None:
        self.model.add_optimizer(optimizer)
        if len(self.model.optimizers) == 1:
            self.model.find_modules()  # gc.freeze() may hide them later
            self.records.write("optimizer")
        if self.options["resumed"] and not self.updates:
            self._kept += [optimizer, *self.model.modules() * (not self._kept)]

    # Data

    def on_epoch(self, iterator: Any, loader: Any) -> None:
        counts = next((counts for known, counts in self._epochs if known() is loader), None)
        if counts is None and len(self._epochs) < _MOST_LOADERS:
            self._epochs.append((weakref.ref(loader), counts := [len(self._epochs), 0, 0]))
        if counts is not None:
            counts[1] += 1
            facts = {"loader": counts[0], "epoch": counts[1], "position": 0, "workers": loader.num_workers}
            if not isinstance(loader.dataset, torch.utils.data.IterableDataset) and counts[1] == 1:
                sampler = loader.batch_sampler or loader.sampler
                facts["length"] = (
                    len(sampler)
                    if type(sampler).__module__.startswith("torch.")
                    and hasattr(getattr(sampler, "sampler", sampler), "__len__")
                    else 0
                )
            self._loaders[iterator] = facts

    def on_batch(self, iterator: Any, batch: Any) -> None:
        self._own_time.see_batch()
        facts = self._loaders.get(iterator)
        early = (
            facts is not None
            and facts["epoch"] <= 6
            and facts["position"] < (FIRST_BATCHES if facts["epoch"] == 1 else 2)
        )
        forward = (
            self.forward if self.forward and len(self.forward.batches) < _MOST_PASSES_IN_AN_UPDATE else None
        )
        if (early or forward) and (samples := sample_digests(batch)):
            if forward:
                forward.see_batch(samples)
            if early and facts and (self.model.optimizers or self.backwards):
                size, digest = len(samples), digest_of(samples)
                self.records.write("batch", digest=digest, size=size, backwards=self.backwards, **facts)
        if facts:
            facts["position"] += 1

    def on_forward(self, module: Any, arguments: Any) -> None:
        if self.forward and not self._depth:
            self.forward.see_call(module, arguments)
            if self.backwards == 1 and self.may_profile:
                self.forward.profile()

    # Backward passes

    def before_backward(self, losses: Any) -> None:
        self._depth += 1
        if self._depth > 1:  # activation checkpointing makes passes inside a pass
            return
        self._own_time.stop()
        passed, self.forward = self.forward and self.forward.record(), None
        self._look_around()
        self.backwards, self._pending = self.backwards + 1, self._pending + 1
        self.active_at = time.monotonic()
        for uncleared in self._uncleared.values():
            uncleared.before_backward()
        if passed:
            loss: Any = losses[0] if isinstance(losses, (list, tuple)) and losses else losses
            loss = getattr(loss, "_local_tensor", loss)
            value = float(loss.detach()) if type(loss) is torch.Tensor and loss.numel() == 1 else None
            self.records.write("backward", number=self.backwards, updates=self.updates, loss=value, **passed)

    def after_backward(self) -> None:
        self._depth -= 1
        if self._depth:
            return
        if not self.updates and _is_power_of_two(self.backwards) and not self._in_closure:
            # No optimizer may ever step, or the trainer may update its weights by hand.
            self.snapshots.weights(when="backward", values=self.backwards == 1, **self._counts())
            self.snapshots.gradients(when="backward", **self._counts())
        if self._pending > 1 and (self.backwards < DENSE_UPDATES or self.active_at - self._noted_at > 1):
            self._noted_at = self.active_at
            self.records.write("count", **self._counts())
        self._watch_next_pass()

    def _watch_next_pass(self) -> None:
        first = not self.updates and self.backwards < _MOST_PASSES_IN_AN_UPDATE
        if (
            first
            or self.backwards < FIRST_PASSES
            or (self._follows_a_save() and self._pending < FIRST_PASSES)
        ):
            self.forward = Forward(with_samples=first)

    def _counts(self) -> dict[str, Any]:
        return {"updates": self.updates, "backwards": self.backwards}

    # Updates

    def before_clipping(self) -> None:
        if self._pending and self._unclipped <= self.updates - self._in_closure < FIRST_UPDATES:
            self._write_gradients(self.updates + (not self._in_closure), "clip")

    def _write_gradients(self, update: int, when: str) -> None:
        is_first, self._unclipped = self._unclipped < update, update
        self.snapshots.gradients(
            when=when, exact=update == 1 and is_first, updates=update - 1, backwards=self.backwards
        )
        self.records.publish()

    def before_step(self, optimizer: Any, closure: Any) -> None:
        if self._depth:
            return self.note("steps_in_backward")
        if not self.updates and _is_dummy_step():
            return None
        self.model.replaced.discard(optimizer)
        if not self.updates:
            self.model.pass_over_replaced(optimizer)
        # With no backward pass at all, the trainer takes its gradients in another way.
        if not self._in_closure and (self._pending or closure or not self.backwards):
            self._begin_update()
            self._in_closure = callable(closure)
        if self.updates and not (self._in_closure and not self._pending):
            self._use_gradients(optimizer)
        return None

    def after_step(self, optimizer: Any) -> None:
        if self._in_closure and self._pending:
            self._in_closure = False
            self._use_gradients(optimizer)
        self._in_closure = False
        if self._timing:
            self._own_time.start()

    def _follows_a_save(self) -> bool:
        after = 0 if self.options["resumed"] else self._saved[0] if self._saved else None
        return after is not None and self.updates < after + AFTER_A_SAVE

    def _is_watched(self, update: int) -> bool:
        return update <= FIRST_UPDATES or update == self.options["stop"] or _is_power_of_two(update - 1)

    def _begin_update(self) -> None:
        self._look_around()
        counts, number, now = self._counts(), self.updates + 1, time.monotonic()
        since_save = (
            self.updates - self._saved[0]
            if self._saved
            else self.updates
            if self.options["resumed"]
            else None
        )
        watched = self._is_watched(number) or self._follows_a_save()
        if number == 1:
            for trait in self.model.traits():
                self.note(trait)
        if since_save == 0 or (number == 1 and self.options["saves"]):
            self.snapshots.weights(when="update", state=True, random=random_state(), **counts)
        elif self._is_watched(number) or since_save == AFTER_A_SAVE - 1:
            self.snapshots.weights(when="update", values=number != 2, **counts)
        self._timing = number < DENSE_UPDATES or now - self._noted_at > 1
        if watched or self._timing:
            rates = pace.rates([each for _, each in self.model.live_optimizers()], may_wait=watched)
            self.records.write("update", rates=rates, **counts, **pace.memory(), **self._own_time.take())
            self._noted_at = now
        self._timing = number < DENSE_UPDATES
        self.updates, self.active_at, self._kept = number, now, []
        if self.forward:
            self.forward.with_samples = False
        if watched:
            self.records.publish()

    def _use_gradients(self, optimizer: Any) -> None:
        first, self._pending = self._pending or self._unclipped < self.updates, 0
        if first and self._is_watched(self.updates):
            self._write_gradients(self.updates, "step")
        number = next((number for number, each in self.model.live_optimizers() if each is optimizer), -1)
        self.model.steps[number] += 1
        if self.model.steps[number] == 1:
            self.records.write("stepped", optimizer=number)
        earlier = self._uncleared.pop(number, None)
        if earlier and earlier.looked and earlier.tensors:
            self.records.write("uncleared", tensors=list(earlier.tensors), **self._counts())
        if self.model.steps[number] < FIRST_UPDATES and len(self.model.optimizers) <= 8:
            self._uncleared[number] = Uncleared(self._accumulating_for(number))

    def _accumulating_for(self, optimizer: int) -> dict[int, Any]:
        """Return the parameters whose gradients an optimizer uses: its own, or those that it has copied."""
        tensors = self.snapshots.tensors()
        of_modules = [(number, each) for number, each in enumerate(self.model.described) if "root" in each]
        own = [number for number, each in of_modules if each.get("optimizer") == optimizer]
        copied = [number for number, each in of_modules if "optimizer" not in each]
        return {
            number: tensors[number] for number in own or (copied if len(self.model.optimizers) == 1 else [])
        }

    # Saves

    def on_save(self) -> None:
        """Write the state as it is saved, for the resume check. Frequent saves may take 0.5% of the time."""
        if self._depth or self._thread not in (None, threading.get_ident()) or not self.model.optimizers:
            return
        if self._saved and self._saved[0] == self.updates:
            return
        now = time.monotonic()
        affordable = self._spent_on_saves < 1 + (now - self._began) / 200
        self.records.write("save", **self._counts())
        if self.updates and affordable:
            if self._saves == 1 and self._saved:
                time.sleep(max(self._saved[1] + self.options["overwrite_pause"] - now, 0))
            began = time.monotonic()
            self.snapshots.weights(when="save", state=self.options["saves"], **self._counts())
            self._spent_on_saves += (time.monotonic() - began) * 3  # two more snapshots follow
            self._saves += 1
            self._saved = (self.updates, now)
            self._watch_next_pass()

    def on_load(self) -> None:
        if self.options["resumed"] and not self.updates:
            self.note("loaded")

    def on_exit(self) -> None:
        if self.backwards or self.updates:
            self.records.write("count", **self._counts())
        if self._kept:  # a resumed trainer that found nothing left to do
            self._look_around()
            self.snapshots.weights(when="exit", state=True, **self._counts())
