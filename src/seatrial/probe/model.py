"""Finding the trainer's modules and optimizers, and the logical tensors that they hold."""

from __future__ import annotations

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, starmap, takewhile, tee
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from . import layout_megatron, layout_zero, schema
from .layout import Layout
from .model_tensor import Holder, ModelTensor
from .names import Named, kind_of, walk
from .optimizers import Held, MasterCopies
from .pieces import Piece, Place, Span, is_dtensor, piece_of, place_of_dtensor

_MOST_OPTIMIZERS = 4096
_PIPELINE_STAGE = ("torch.distributed.pipelining.stage", "_PipelineStageBase")


def _subclasses(base: type) -> set[type]:
    found: set[type] = set()
    waiting = [base]
    while waiting:
        found.add(kind := waiting.pop())
        waiting += set(type.__subclasses__(kind)) - found
    return found


def _instances(kinds: set[type]) -> list[Any]:
    """Return the objects of these exact types, among all that the garbage collector knows.

    Another thread fails if a tuple that it is still building is also held by the list of all objects. So that
    list is made, filtered and dropped within one call to C, in which no other thread runs.
    """
    objects, same_objects = tee(chain.from_iterable(starmap(gc.get_objects, [()])))
    return list(compress(objects, map(kinds.__contains__, map(type, same_objects))))


def _kinds_if_imported(module: str, name: str) -> set[type]:
    base = getattr(sys.modules.get(module), name, None)
    return _subclasses(base) if isinstance(base, type) else set()


def _tensor_ids(optimizer: Any) -> set[int]:
    return {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}


def _precedence(root: Module, first_held: int, tensors: list[Tensor]) -> tuple[Any, ...]:
    """Sort the trained model first, also where optimizers hold only its master copies."""
    trainable = [each for each in tensors if each.requires_grad]
    has_masters = any(layout_megatron.manages(each) or layout_zero.manages(each) for each in trainable)
    kind = kind_of(root)
    is_stand_in = kind == "ParameterList"  # as torch's `replicate` makes for its DDP
    is_bare = kind == type(root).__name__
    return (
        is_stand_in,
        first_held,
        not has_masters,
        not trainable,
        -len(tensors),
        is_bare,
        -len(trainable),
        kind,
    )


class _Root(NamedTuple):
    label: str
    """What comes before the names of its tensors."""
    module: weakref.ref[Module]


class Model:
    """Every parameter of every module, and every other tensor that an optimizer updates.

    Nothing is kept alive, so that the trainer's memory is freed when it would have been. The tracker calls
    `survey` when the training begins. Before that, call it yourself, or the model seems to be empty.
    """

    def __init__(self) -> None:
        self.optimizers: list[weakref.ref[Any]] = []
        self.steps: Counter[int] = Counter()
        """By the optimizer's place in `optimizers`."""
        self.replaced: weakref.WeakSet[Any] = weakref.WeakSet()
        self._modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._roots: list[_Root] = []
        self._stages: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._schedulers: list[weakref.ref[Any]] = []
        self._distributed_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._once_held: dict[int, tuple[weakref.ref[Tensor], Holder]] = {}
        """ZeRO shows its optimizer one flat partition at a time, and the others are still trained."""
        self._loose_names: dict[int, str] = {}
        self._masters = MasterCopies()

    def add_optimizer(self, optimizer: Any) -> None:
        if len(self.optimizers) < _MOST_OPTIMIZERS:
            self.optimizers.append(weakref.ref(optimizer))

    def live_optimizers(self) -> Iterator[tuple[int, Any]]:
        for number, reference in enumerate(self.optimizers):
            if hasattr(optimizer := reference(), "param_groups") and optimizer not in self.replaced:
                yield number, optimizer

    def pass_over_replaced(self, stepping: Any) -> None:
        """Leave out an optimizer that was made anew before its first step, since its state is not used."""
        for _, earlier in takewhile(lambda pair: pair[1] is not stepping, self.live_optimizers()):
            if type(earlier) is type(stepping) and _tensor_ids(earlier) == _tensor_ids(stepping):
                self.replaced.add(earlier)

    def find_modules(self) -> None:
        """Look through the collector's objects, since no hook sees a module that was copied or unpickled."""
        modules, schedulers = _subclasses(Module), _subclasses(torch.optim.lr_scheduler.LRScheduler)
        stages = _kinds_if_imported(*_PIPELINE_STAGE)
        distributed = _kinds_if_imported(*layout_megatron.DISTRIBUTED_OPTIMIZER)
        found = _instances(modules | schedulers | stages | distributed)
        self._modules.update({id(each): each for each in found if "_modules" in vars(each)})
        self._schedulers = [weakref.ref(each) for each in found if type(each) in schedulers]
        self._stages.update(
            {
                each: each.stage_index
                for each in found
                if type(each) in stages and hasattr(each, "stage_index")
            }
        )
        self._distributed_optimizers.update(each for each in found if type(each) in distributed)

    def modules(self) -> list[Module]:
        return list(self._modules.values())

    def survey(self) -> None:
        """Find the modules that no other holds, and name them. It reads all objects, so call it seldom.

        The first that is trained keeps plain names, and so do the other pipeline stages of the same model.
        """
        self.find_modules()
        held = self._held()
        layout = Layout(self.modules(), held, ())
        self._roots, kinds = [], Counter[str]()
        models: list[tuple[str, str, set[str]]] = []
        for root in self._ranked_roots(layout, held):
            kind, names = kind_of(root), {name for named in walk(root) for name in layout.names_in(named)}
            tied = layout_megatron.tied_names(names)
            model = next((each for each in models if each[0] == kind and each[2] & names <= tied), None)
            if model is None:
                kinds[kind] += 1
                label = kind if kinds[kind] == 1 else f"{kind}#{kinds[kind]}"
                models.append(model := (kind, f"{label}:" if models else "", set()))
            model[2].update(names)
            self._roots.append(_Root(model[1], weakref.ref(root)))

    def _ranked_roots(self, layout: Layout, held: Held) -> list[Module]:
        inner = {id(child) for module in self.modules() for child in module._modules.values()}
        order = {key: place for place, key in enumerate(held.tensors)}
        ranked = []
        for root in (module for module in self.modules() if id(module) not in inner):
            tensors = {id(each): each for named in walk(root) for each in layout.parameters_of(named.module)}
            if tensors:
                first = min(order.get(key, len(order)) for key in tensors)
                ranked.append((_precedence(root, first, list(tensors.values())), root))
        return [root for _, root in sorted(ranked, key=lambda pair: pair[0])]

    def _held(self) -> Held:
        live = dict(self.live_optimizers())
        held = Held(live.items())
        for reference, holder in self._once_held.values():
            if (tensor := reference()) is not None and holder.optimizer in live and tensor.dim() == 1:
                held.keep(tensor, holder)
        return held

    def _walk(self) -> Iterator[tuple[int, str, Named]]:
        """Yield each module with its root's number and label."""
        for number, root in enumerate(self._roots):
            if (module := root.module()) is not None:
                yield from ((number, root.label, named) for named in walk(module))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """Yield each module by a name that is the same at every shape.

        A wrapper has the name of the module that it wraps, and comes before it. The model's own name is "".
        """
        for _, label, named in self._walk():
            yield label + named.prefix.removesuffix("."), named.module

    def buffers(self) -> dict[str, Piece]:
        """Return the buffers that can be read, by names that are the same at every shape."""
        found = {}
        for _, label, named in self._walk():
            for key, buffer in named.module._buffers.items():
                if piece := piece_of(buffer):
                    found[label + named.prefix + key] = piece
        return found

    def tensors(self) -> list[ModelTensor]:
        """Return every logical tensor as it is now, frozen ones too, in the model's order."""
        held = self._held()
        layout = Layout(self.modules(), held, list(self._distributed_optimizers))
        stages = {id(each.submod): number for each, number in self._stages.items()}
        found: dict[str, ModelTensor] = {}
        for root, label, named in self._walk():
            for tensor in layout.tensors_in(named):
                tensor.name, tensor.root, tensor.evaluating = (
                    label + tensor.name,
                    root,
                    not named.module.training,
                )
                tensor.stage = next((stages[id(each)] for each in named.path if id(each) in stages), None)
                found.setdefault(tensor.name, tensor)
        tensors = list(found.values())
        tensors += self._loose_tensors(tensors, held)
        optimizers = tuple(each for _, each in self.live_optimizers())
        for tensor in tensors:
            tensor.optimizers = optimizers
        return tensors

    def trained(self) -> list[ModelTensor]:
        """Return the tensors of which this rank's optimizers update a part. Other ranks may have others.

        If they update none of a module's, as when the trainer steps by hand, all trainable ones are returned.
        """
        tensors = [each for each in self.tensors() if not each.frozen]
        if any(each.holder and each.root is not None for each in tensors):
            return [each for each in tensors if each.holder]
        return tensors

    def _loose_tensors(self, tensors: list[ModelTensor], held: Held) -> list[ModelTensor]:
        """Give master copies to their parameters, and return what else only an optimizer holds."""
        known = {id(each.parameter) for each in tensors}
        others = {key: each for key, each in held.tensors.items() if key not in known}
        self._once_held.update({key: (weakref.ref(each), held.holders[key]) for key, each in others.items()})
        for tensor in tensors:
            others.pop(id(tensor.optimized.tensor) if tensor.optimized else 0, None)
        unheld = [each for each in tensors if each.own and each.parameter.requires_grad and not each.holder]
        self._masters.pair(unheld, list(others.values()))
        for tensor in unheld:
            if tensor.own and (master := others.pop(id(self._masters.of(tensor.name)), None)) is not None:
                tensor.optimized, tensor.holder = Span(master, tensor.own.place), held.holders[id(master)]
        return [self._loose_tensor(each, held.holders[key]) for key, each in others.items()]

    def _loose_tensor(self, tensor: Tensor, holder: Holder) -> ModelTensor:
        name = f"tensor {len(self._loose_names)} of optimizer {holder.optimizer}"
        # A single number, such as a temperature, is whole. Anything larger may be a partition.
        place = Place.whole(tensor.shape) if tensor.numel() == 1 else Place()
        span = Span(tensor, place_of_dtensor(tensor) if is_dtensor(tensor) else place)
        name = self._loose_names.setdefault(id(tensor), name)
        return ModelTensor(name, tensor, span, span, holder, size=tensor.numel())

    def _gpus(self) -> list[Any]:
        parameters = (each.parameter for each in self.tensors())
        return list(dict.fromkeys(each.device for each in parameters if each.is_cuda))

    def gpu(self) -> Any:
        """Return the device of the first tensor that is on a GPU, or None."""
        return next(iter(self._gpus()), None)

    def schedules(self) -> list[tuple[int, int | None]]:
        """Return the steps that each learning rate scheduler has made, and its total if it has one."""
        found = []
        for reference in self._schedulers:
            made, total = (getattr(reference(), name, None) for name in ("last_epoch", "total_steps"))
            if isinstance(made, int):
                found.append((made, total if isinstance(total, int) else None))
        return found

    def batch_norms(self) -> list[Any]:
        return [each for each in self.modules() if isinstance(each, torch.nn.modules.batchnorm._BatchNorm)]

    def traits(self) -> list[schema.Trait]:
        """Return what is in the model that makes healthy ranks or shapes differ."""
        modules = self.modules()
        groups = [group for _, optimizer in self.live_optimizers() for group in optimizer.param_groups]
        joins = [getattr(vars(module).get("_join_config"), "enable", False) for module in modules]
        found: dict[schema.Trait, bool] = {
            "batch_norm": any(module.training for module in self.batch_norms()),
            "several_devices": any(isinstance(module, torch.nn.DataParallel) for module in modules)
            or len(self._gpus()) > 1,
            "uneven_inputs": any(joins),
            "swaps_weights": any("train_mode" in group for group in groups),
            "averages_weights": any(
                "PostLocalSGD" in type(each).__name__ for _, each in self.live_optimizers()
            ),
        }
        return [name for name, present in found.items() if present]
