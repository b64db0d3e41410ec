"""Making torch.distributed build faked groups, whichever back end the trainer asks for."""

from __future__ import annotations

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from .. import wrapping
from ..imports import after_import
from . import objects
from .answers import short_digest
from .group import FakeGroup
from .launchers import stand_by
from .ledger import Ledger
from .messages import Messages

_BACKEND = "rehearsal"
_STORE_PATIENCE = timedelta(seconds=10)
"""No peer will ever set a key."""


def _replace(name: str, function: Callable[..., Any]) -> None:
    """Replace a function of torch.distributed, under each name that torch has for it."""
    original = getattr(c10d, name, None)
    if original is None:
        return
    wrapping.replace(c10d, name, function)
    for module in (torch.distributed, sys.modules.get("torch.distributed.device_mesh")):
        if getattr(module, name, None) is original:
            setattr(module, name, function)


def _meet_nobody(url: str, rank: int = -1, world_size: int = -1, **_: Any) -> Iterator[tuple[Any, int, int]]:
    rank = int(os.environ["RANK"]) if rank < 0 else rank
    world_size = int(os.environ["WORLD_SIZE"]) if world_size < 0 else world_size
    yield torch.distributed.HashStore(), rank, world_size


def _split_group(parent_pg: Any = None, split_ranks: Any = None, *_: Any, **__: Any) -> Any:
    parent = parent_pg or c10d._get_default_group()
    own = next((ranks for ranks in split_ranks if parent.rank() in ranks), None)
    return own and c10d.new_group([parent.members[rank] for rank in own], use_local_synchronization=True)


class _Groups:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._make = ledger, c10d._new_process_group_helper
        self._made: Counter[str] = Counter()
        self._asked: tuple[list[int], Any] = ([], None)
        """The members and the back end of the group that is being made."""
        self._kept: list[FakeGroup] = []
        """torch's C++ keeps a group, but not its Python half."""

    def make(self, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        """Stand in for `_new_process_group_helper`."""
        call = inspect.signature(self._make).bind(*arguments, **keywords)
        given = call.arguments
        members, backend = list(given["global_ranks_in_group"]), given["backend"]
        if not members:
            members = list(range(given["group_size"]))
            self._join(given["group_rank"], given["group_size"])
        self._asked = (members, backend)
        # With no device bound to it, torch makes each further group anew and splits none off.
        given.update(backend=c10d.Backend(_BACKEND), device_id=None)
        group, store = self._make(*call.args, **call.kwargs)
        if isinstance(group, FakeGroup):
            store.set_timeout(_STORE_PATIENCE)
            c10d._world.pg_map[group] = (backend, store)
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
        return group, store

    def _join(self, rank: int, world: int) -> None:
        ledger, options = self._ledger, self._ledger.options
        if world != options.world:
            ledger.joined = True
            ledger.end("stuck", f"its launcher made a world of {world} ranks here, not of {options.world}")
        if rank // options.ranks_per_node != options.node_rank:
            ledger.joined = True
            ledger.end("stuck", f"its launcher started rank {rank} here, which is on another node")
        if rank != options.rank:
            stand_by()
        ledger.joined = True

    def _numbered(self, name: str) -> str:
        self._made[name] += 1
        return f"{name}.{self._made[name]}"

    def create(self, place: Any, options: Any) -> FakeGroup:
        """The back end's own constructor, which torch calls in the members of a group."""
        members, backend = self._asked
        key = self._numbered(short_digest(repr(members).encode()))
        layout = self._numbered(f"{len(members)}by{members[-1] - members[0]}")
        messages = Messages(self._ledger, layout, members)
        group = FakeGroup(place.group_rank, members, key, self._ledger, messages)
        # torch keeps a group's name and devices in its back ends, so it gets one that does nothing.
        idle = torch._C._distributed_c10d.FakeProcessGroup
        idle = getattr(idle, "_create_internal", idle)(place.group_rank, len(members))
        kind = torch.distributed.ProcessGroup.BackendType.CUSTOM
        for device, name in c10d.BackendConfig(backend).get_device_backend_map().items():
            group._register_backend(torch.device(device), kind, idle)
            group.backend_name = name
        group._set_default_backend(kind)
        self._ledger.groups[key] = members
        self._kept.append(group)
        return group


def _keep_checkpoints_local(saver: Any) -> None:
    """Have each rank load its own part of a distributed checkpoint, and save none."""
    wrapper, prepare = saver._DistWrapper, saver._DistWrapper.__init__

    def seatrial_hook(self: Any, group: Any, use_dist: bool, *arguments: Any, **keywords: Any) -> None:
        prepare(self, group, False, *arguments, **keywords)

    wrapping.replace(wrapper, "__init__", seatrial_hook)
    saver._save_state_dict = lambda *_, **__: saver.Metadata({})


def _passing_on(function: Callable[..., Any]) -> Callable[..., Any]:
    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    return seatrial_hook


def install(ledger: Ledger) -> None:
    groups = _Groups(ledger)
    c10d.Backend.register_backend(_BACKEND, groups.create, extended_api=True, devices=[])
    c10d.Backend.backend_capability[_BACKEND] = ["cpu"]
    c10d.rendezvous, c10d._new_process_group_helper = _meet_nobody, groups.make
    c10d._store_based_barrier = lambda *_, **__: None
    torch.distributed.Work.is_completed = lambda _: True
    _replace("split_group", _passing_on(_split_group))
    for function in objects.FUNCTIONS:
        _replace(function.__name__, _passing_on(function))
    after_import("torch.distributed.checkpoint.state_dict_saver", _keep_checkpoints_local)
