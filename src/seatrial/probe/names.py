"""Naming modules alike at every shape, whatever wraps them and whichever ranks hold them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn import Module

from . import layout_megatron

_WRAPPED = re.compile(r"_orig_mod|_forward_module|_\w+_wrapped_module|split_gm")
"""The names under which torch.compile, Lightning, FSDP, checkpointing and pipelining keep a module."""
_TRACED_STAGE = re.compile(r"submod_\d+")
_DATA_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


class Named(NamedTuple):
    prefix: str
    """Its name and a dot, or nothing for the model itself."""
    path: tuple[Module, ...]
    """The modules from the outermost down to this one."""

    @property
    def module(self) -> Module:
        return self.path[-1]


def walk(root: Module) -> Iterator[Named]:
    """Yield each module once, in the order of `named_modules`."""
    seen: set[int] = set()
    waiting = [(Named("", (root,)), "")]
    while waiting:
        named, own_key = waiting.pop()
        if id(named.module) in seen:
            continue
        seen.add(id(named.module))
        yield named
        for key, child in reversed(named.module._modules.items()):
            if child is not None:
                path = (*named.path, child)
                step = "" if _only_wraps(named, own_key, key) else f"{layout_megatron.child_name(path, key)}."
                waiting.append((Named(named.prefix + step, path), key))


def _only_wraps(parent: Named, parent_key: str, key: str) -> bool:
    if key == "module":
        in_wrapper = isinstance(parent.module, _DATA_PARALLEL) or _WRAPPED.fullmatch(parent_key)
        return not parent.prefix or bool(in_wrapper)
    return bool(_WRAPPED.fullmatch(key) or (not parent.prefix and _TRACED_STAGE.fullmatch(key)))


def parameter_name(named: Named, key: str) -> str:
    return layout_megatron.parameter_name(named.path, named.prefix, key)


def kind_of(module: Module) -> str:
    """Return the class's name, looking through wrappers."""
    while len(module._modules) == 1:
        ((key, inner),) = module._modules.items()
        if inner is None or not (key == "module" or _WRAPPED.fullmatch(key)):
            break
        module = inner
    return type(module).__name__.removeprefix("FSDP").removeprefix("DDP")
