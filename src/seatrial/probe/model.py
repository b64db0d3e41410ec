"""Finding the trainer's modules and optimizers, and naming their tensors alike on every rank."""

from __future__ import annotations

import gc
import re
import weakref
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, starmap, takewhile, tee
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from . import schema
from .tensors import local_values

_WRAPPERS = re.compile(r"^(?:module\.)+|\b(?:_orig_mod|_forward_module|_\w+_wrapped_module)\.(?:module\.)*")
_MOST_OPTIMIZERS = 4096
_SHARD_FLAGS = ("_is_flat_param", "_fsdp_flattened", "tensor_model_parallel", "ds_id")
"""The attributes with which FSDP, Megatron and DeepSpeed mark a part of a tensor."""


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


def _group(*facts: Any) -> int:
    return zlib.crc32(repr(facts).encode())


def _tensor_ids(optimizer: Any) -> set[int]:
    return {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}


class _Parameter(NamedTuple):
    """A tensor, and where it was found."""

    name: str
    tensor: Tensor
    root: int | None = None
    evaluating: bool = False
    ddp: Any = None
    """The DistributedDataParallel that reduces its gradient."""
    ignored_by_ddp: bool = False


def _copies(parameter: _Parameter) -> int | None:
    """Return a number that is the same on the ranks that are declared to hold the same values."""
    tensor = parameter.tensor
    if hasattr(tensor, "placements"):
        places = zip(tensor.placements, tensor.device_mesh.get_coordinate())
        split = [None if placement.is_replicate() else at for placement, at in places]
        return _group(tensor.device_mesh.mesh.tolist(), split)
    if parameter.ddp is not None:
        return _group(torch.distributed.get_process_group_ranks(parameter.ddp.process_group))
    return None


def _whole_size(tensor: Tensor) -> int:
    """A DTensor's own size is the whole, and ZeRO-3 keeps that of an emptied parameter in `ds_numel`."""
    if isinstance(tensor, torch.nn.UninitializedParameter):
        return 0
    return int(getattr(tensor, "ds_numel", tensor.numel()))


def _describe(
    parameter: _Parameter, values: Tensor, held: tuple[int, int, Tensor] | None
) -> schema.TensorInfo:
    tensor = parameter.tensor
    is_expert = not getattr(tensor, "allreduce", True)
    is_flagged = is_expert or any(getattr(tensor, flag, False) is not False for flag in _SHARD_FLAGS)
    return schema.TensorInfo(
        name=parameter.name,
        size=values.numel(),
        dtype=str(values.dtype).removeprefix("torch."),
        root=parameter.root,
        optimizer=held[0] if held else None,
        group=held[1] if held else None,
        frozen=not (tensor.requires_grad or held),
        evaluating=parameter.evaluating,
        shard=hasattr(tensor, "placements") or (is_flagged and parameter.ddp is None),
        copies=_copies(parameter),
        own_gradient=is_expert or parameter.ignored_by_ddp,
        whole_size=_whole_size(tensor) if _whole_size(tensor) > values.numel() else None,
    )


class Model:
    """Every parameter of every module, and every other tensor that an optimizer updates.

    Nothing is kept alive, so that the trainer's memory is freed when it would have been.
    """

    def __init__(self) -> None:
        self.optimizers: list[weakref.ref[Any]] = []
        self.steps: Counter[int] = Counter()
        """By the optimizer's place in `optimizers`."""
        self.replaced: weakref.WeakSet[Any] = weakref.WeakSet()
        self.described: list[schema.TensorInfo] = []
        """A tensor's place here is its number in all records."""
        self.unreadable: dict[str, int] = {}
        """The whole size of each trainable tensor of which no value could be read, by name."""
        self._numbers: dict[str, int] = {}
        self._modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._roots: list[tuple[str, weakref.ref[Module]]] = []
        self._loose: dict[int, tuple[str, weakref.ref[Tensor]]] = {}
        self._schedulers: list[weakref.ref[Any]] = []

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
        kinds, schedulers = _subclasses(Module), _subclasses(torch.optim.lr_scheduler.LRScheduler)
        found = _instances(kinds | schedulers)
        self._modules.update({id(each): each for each in found if "_modules" in vars(each)})
        self._schedulers = [weakref.ref(each) for each in found if type(each) in schedulers]

    def modules(self) -> list[Module]:
        return list(self._modules.values())

    def choose_roots(self) -> None:
        """Take the modules that no other holds. Those that are trained come first, and keep plain names."""
        inner = {id(child) for module in self.modules() for child in module._modules.values()}
        held = {key: place for place, key in enumerate(self._held())}
        ranked = []
        for root in (module for module in self.modules() if id(module) not in inner):
            if tensors := list(root.parameters()):
                first = min(held.get(id(tensor), len(held)) for tensor in tensors)
                trainable = sum(tensor.requires_grad for tensor in tensors)
                wrapped = any(isinstance(module, DistributedDataParallel) for module in root.modules())
                ranked.append(((first, -len(tensors), not wrapped, -trainable, _kind(root)), root))
        kinds: Counter[str] = Counter()
        for _, root in sorted(ranked, key=lambda pair: pair[0]):
            kind = _kind(root)
            kinds[kind] += 1
            label = kind if kinds[kind] == 1 else f"{kind}#{kinds[kind]}"
            self._roots.append((f"{label}:" if self._roots else "", weakref.ref(root)))

    def _held(self) -> dict[int, tuple[int, int, Tensor]]:
        """Return the optimizers' tensors by id, each with its optimizer and the number of its group."""
        held: dict[int, tuple[int, int, Tensor]] = {}
        groups = [(number, group) for number, each in self.live_optimizers() for group in each.param_groups]
        for place, (number, group) in enumerate(groups):
            for tensor in group["params"]:
                held.setdefault(id(tensor), (number, place, tensor))
        return held

    def _parameters(self) -> Iterator[_Parameter]:
        for number, (label, reference) in enumerate(self._roots):
            ddps: dict[str, Any] = {}
            root = reference()
            for path, module in root.named_modules() if root is not None else ():
                if isinstance(module, DistributedDataParallel):
                    ddps[f"{path}.module.".lstrip(".")] = module
                for key, tensor in module._parameters.items():
                    if tensor is not None:
                        name, ddp, is_ignored = _within_ddp(f"{path}.{key}".lstrip("."), ddps)
                        name = label + _WRAPPERS.sub("", name)
                        yield _Parameter(name, tensor, number, not module.training, ddp, is_ignored)

    def _loose_tensors(
        self, held: dict[int, tuple[int, int, Tensor]], seen: set[int]
    ) -> Iterator[_Parameter]:
        """Yield what optimizers alone hold: the float32 copies of mixed precision, and ZeRO's partitions."""
        for key, (number, _, tensor) in held.items():
            if key not in seen and (key not in self._loose or self._loose[key][1]() is not tensor):
                self._loose[key] = (f"tensor {len(self._loose)} of optimizer {number}", weakref.ref(tensor))
        for name, reference in self._loose.values():
            if (loose := reference()) is not None:
                yield _Parameter(name, loose)

    def tensors(self) -> list[Tensor | None]:
        """Return the tensors by number, as they are now. New ones are added to `described`."""
        held, found = self._held(), {}
        seen: set[int] = set()
        for parameter in chain(self._parameters(), self._loose_tensors(held, seen)):
            name, tensor = parameter.name, parameter.tensor
            if id(tensor) in seen:
                continue
            seen.add(id(tensor))
            if name not in self._numbers:
                self._add(parameter, held.get(id(tensor)))
            if name in self._numbers:
                found[self._numbers[name]] = tensor
        return [found.get(number) for number in range(len(self.described))]

    def _add(self, parameter: _Parameter, held: tuple[int, int, Tensor] | None) -> None:
        if (values := local_values(parameter.tensor)) is not None:
            self._numbers[parameter.name] = len(self.described)
            self.described.append(_describe(parameter, values, held))
        elif (parameter.tensor.requires_grad or held) and (size := _whole_size(parameter.tensor)):
            self.unreadable[parameter.name] = size

    def gpu(self) -> Any:
        """Return the device of the first tensor that is on a GPU, or None."""
        return next((each.device for each in self.tensors() if each is not None and each.is_cuda), None)

    def schedules(self) -> list[tuple[int, int | None]]:
        """Return the steps that each learning rate scheduler has made, and its total if it has one."""
        found = []
        for reference in self._schedulers:
            made, total = (getattr(reference(), name, None) for name in ("last_epoch", "total_steps"))
            if isinstance(made, int):
                found.append((made, total if isinstance(total, int) else None))
        return found

    def optimizer_state(self, tensors: list[Tensor | None]) -> dict[str, list[Any]]:
        """Return for each kind of state, such as exp_avg, its value for each tensor."""
        numbers = {id(tensor): number for number, tensor in enumerate(tensors)}
        kinds: dict[str, list[Any]] = {}
        for _, optimizer in self.live_optimizers():
            for tensor, state in list(optimizer.state.items()):
                for kind, value in state.items() if id(tensor) in numbers and isinstance(state, dict) else ():
                    value = (
                        torch.tensor(float(value), device="cpu") if isinstance(value, (int, float)) else value
                    )
                    kinds.setdefault(str(kind), [None] * len(tensors))[numbers[id(tensor)]] = value
        return kinds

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
            or len({each.device for each in self.tensors() if each is not None and each.is_cuda}) > 1,
            "uneven_inputs": any(joins),
            "swaps_weights": any("train_mode" in group for group in groups),
            "averages_weights": any(
                "PostLocalSGD" in type(each).__name__ for _, each in self.live_optimizers()
            ),
        }
        return [name for name, present in found.items() if present]


def _within_ddp(name: str, ddps: dict[str, Any]) -> tuple[str, Any, bool]:
    """Return a parameter's name without DDP's prefix, the DDP that reduces it, and whether one ignores it."""
    reducer, is_ignored = None, False
    for prefix, ddp in ddps.items():
        if name.startswith(prefix):
            inner = name.removeprefix(prefix)
            if inner in ddp.parameters_to_ignore:
                is_ignored = True
            else:
                name, reducer = prefix.removesuffix("module.") + inner, ddp
    return name, reducer, is_ignored


def _kind(module: Module) -> str:
    """Return the class's name, looking through wrappers."""
    while len(module._modules) == 1 and _WRAPPERS.fullmatch(f"{next(iter(module._modules))}."):
        module = next(iter(module._modules.values()))
    return type(module).__name__.removeprefix("FSDP")
