"""Finding the trainer's modules and optimizers, and naming their tensors alike on every rank."""

from __future__ import annotations

import gc
import re
import weakref
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from .tensors import local_values

_WRAPPERS = re.compile(r"^(?:module\.)+|\b(?:_orig_mod|_forward_module|_\w+_wrapped_module)\.(?:module\.)*")
_MOST_OPTIMIZERS = 4096


def _subclasses(base: type) -> set[type]:
    found: set[type] = set()
    waiting = [base]
    while waiting:
        found.add(kind := waiting.pop())
        waiting += set(type.__subclasses__(kind)) - found
    return found


def _group(*facts: Any) -> int:
    return zlib.crc32(repr(facts).encode())


def _tensor_ids(optimizer: Any) -> set[int]:
    return {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}


def _layout(tensor: Tensor, data_parallel: Any) -> dict[str, Any]:
    """Return what the trainer declares: `copies` is the same on ranks that must hold the same values."""
    if hasattr(tensor, "placements"):
        mesh = tensor.device_mesh
        place = zip(tensor.placements, mesh.get_coordinate())
        split = [None if placement.is_replicate() else at for placement, at in place]
        return {"copies": _group(mesh.mesh.tolist(), split), "shard": True}
    if data_parallel is not None:
        return {"copies": _group(torch.distributed.get_process_group_ranks(data_parallel.process_group))}
    flags = ("_is_flat_param", "_fsdp_flattened", "tensor_model_parallel", "ds_id")
    split_by_expert = not getattr(tensor, "allreduce", True)
    return (
        {"shard": True}
        if split_by_expert
        or any(hasattr(tensor, flag) and getattr(tensor, flag) is not False for flag in flags)
        else {}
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
        self.described: list[dict[str, Any]] = []
        """A tensor's place here is its number in all records."""
        self._numbers: dict[str, int] = {}
        self._modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._roots: list[tuple[str, weakref.ref[Module]]] = []
        self._loose: dict[int, tuple[str, weakref.ref[Tensor]]] = {}
        self.schedulers: list[weakref.ref[Any]] = []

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
        every = kinds | schedulers
        found = [each for each in gc.get_objects() if type(each) in every]
        self._modules.update({id(each): each for each in found if "_modules" in vars(each)})
        self.schedulers = [weakref.ref(each) for each in found if type(each) in schedulers]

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

    def _parameters(self) -> Iterator[tuple[str, Tensor, int, Module, Any]]:
        """Yield each parameter with its name, its root's number, its module and the DDP around it."""
        for number, (label, reference) in enumerate(self._roots):
            wrappers: dict[str, Any] = {}
            root = reference()
            for path, module in root.named_modules() if root is not None else ():
                if isinstance(module, DistributedDataParallel):
                    wrappers[f"{path}.module.".lstrip(".")] = module
                for key, tensor in module._parameters.items():
                    name, wrapper = f"{path}.{key}".lstrip("."), None
                    for prefix, each in wrappers.items():
                        if name.startswith(prefix) and name[len(prefix) :] not in each.parameters_to_ignore:
                            name, wrapper = prefix[: -len("module.")] + name[len(prefix) :], each
                    if tensor is not None:
                        yield label + _WRAPPERS.sub("", name), tensor, number, module, wrapper

    def tensors(self) -> list[Tensor | None]:
        """Return the tensors by number, as they are now. New ones are added to `described`."""
        held, found, seen = self._held(), {}, set()

        def add(name: str, tensor: Tensor, wrapper: Any = None, **facts: Any) -> None:
            seen.add(id(tensor))
            if name not in self._numbers and (values := local_values(tensor)) is not None:
                self._numbers[name] = len(self.described)
                facts.update(name=name, size=values.numel(), dtype=str(values.dtype)[len("torch.") :])
                facts.update(dict(zip(("optimizer", "group"), held.get(id(tensor), ()))))
                frozen = {} if tensor.requires_grad or id(tensor) in held else {"frozen": True}
                self.described.append({**facts, **frozen, **_layout(tensor, wrapper)})
            if name in self._numbers:
                found[self._numbers[name]] = tensor

        for name, tensor, root, module, wrapper in self._parameters():
            if id(tensor) not in seen:
                add(name, tensor, wrapper, root=root, **({} if module.training else {"evaluating": True}))
        # Such are the float32 copies of mixed precision, and the flat partitions of ZeRO.
        for key, (number, _, tensor) in held.items():
            if key not in seen and (key not in self._loose or self._loose[key][1]() is not tensor):
                self._loose[key] = (f"tensor {len(self._loose)} of optimizer {number}", weakref.ref(tensor))
        for name, reference in self._loose.values():
            if (loose := reference()) is not None and id(loose) not in seen:
                add(name, loose)
        return [found.get(number) for number in range(len(self.described))]

    def optimizer_state(self, tensors: list[Tensor | None]) -> dict[str, list[Any]]:
        """Return for each kind of state, such as exp_avg, its value for each tensor."""
        numbers = {id(tensor): number for number, tensor in enumerate(tensors)}
        kinds: dict[str, list[Any]] = {}
        for _, optimizer in self.live_optimizers():
            for tensor, state in list(optimizer.state.items()):
                for kind, value in state.items() if id(tensor) in numbers and isinstance(state, dict) else ():
                    value = torch.tensor(float(value)) if isinstance(value, (int, float)) else value
                    kinds.setdefault(str(kind), [None] * len(tensors))[numbers[id(tensor)]] = value
        return kinds

    def batch_norms(self) -> list[Any]:
        return [each for each in self.modules() if isinstance(each, torch.nn.modules.batchnorm._BatchNorm)]

    def traits(self) -> list[str]:
        """Return what is in the model that makes healthy ranks or shapes differ."""
        modules = self.modules()
        groups = [group for _, optimizer in self.live_optimizers() for group in optimizer.param_groups]
        joins = [getattr(vars(module).get("_join_config"), "enable", False) for module in modules]
        found = {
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


def _kind(module: Module) -> str:
    """Return the class's name, looking through wrappers."""
    while len(module._modules) == 1 and _WRAPPERS.fullmatch(f"{next(iter(module._modules))}."):
        module = next(iter(module._modules.values()))
    return type(module).__name__.removeprefix("FSDP")
