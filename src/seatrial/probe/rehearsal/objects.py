"""torch.distributed's collectives of Python objects. The arguments have the names of torch's."""

from __future__ import annotations

import pickle
from typing import Any

import torch

from .group import FakeGroup


def _member_of(group: Any) -> FakeGroup | None:
    """Return the group that is meant, or None if this rank is not in it."""
    group = torch.distributed.distributed_c10d._get_default_group() if group is None else group
    return group if isinstance(group, FakeGroup) else None


def _rank_in(group: FakeGroup, global_rank: int | None, group_rank: int | None) -> int:
    if group_rank is not None:
        return group_rank
    return int(torch.distributed.get_group_rank(group, global_rank or 0))


def _gather(name: str, group: FakeGroup, value: Any, gathered: list[Any] | None, agreed: str = "") -> None:
    """Ranks that give the same object here need not do so for real, as with the name of a host or a GPU."""
    data = pickle.dumps(value)
    filled = None if gathered is None else [gathered]
    group.note(name, filled, agreed=agreed, size=len(data) * group.size())
    if gathered is not None:
        _copy_into(gathered, [pickle.loads(data) for _ in group.members])


def _copy_into(target: list[Any], values: list[Any]) -> None:
    """A list that is too short raises an IndexError, as it does in torch."""

    def seatrial_hook() -> None:
        for index, value in enumerate(values):
            target[index] = value

    seatrial_hook()


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None, **_: Any) -> None:
    if own := _member_of(group):
        _gather("all_gather_object", own, obj, object_list)


def gather_object(
    obj: Any,
    object_gather_list: Any = None,
    dst: Any = None,
    group: Any = None,
    group_dst: Any = None,
    **_: Any,
) -> None:
    if own := _member_of(group):
        root = _rank_in(own, dst, group_dst)
        gathered = object_gather_list if root == own.rank() else None
        _gather("gather_object", own, obj, gathered, f"to rank {own.members[root]}")


def _from_root(name: str, group: FakeGroup, root: int, sent: Any, target: list[Any]) -> list[Any] | None:
    """Return the root's objects, or None if no rehearsed rank has sent them."""
    agreed = f"from rank {group.members[root]}"
    if root == group.rank():
        data = pickle.dumps(sent)
        group.messages.send(name, root, data)
        group.note(name, agreed=agreed, size=len(data))
        return list(sent)
    message = group.messages.receive(name, root)
    size = len(message.content) if message else 0
    group.note(name, [target], agreed=agreed, size=size, sender=message and message.sender)
    return list(pickle.loads(message.content)) if message else None


def broadcast_object_list(
    object_list: list[Any],
    src: Any = None,
    group: Any = None,
    device: Any = None,
    group_src: Any = None,
    **_: Any,
) -> None:
    if own := _member_of(group):
        root = _rank_in(own, src, group_src)
        _copy_into(
            object_list, _from_root("broadcast_object_list", own, root, object_list, object_list) or []
        )


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Any = None,
    src: Any = None,
    group: Any = None,
    group_src: Any = None,
    **_: Any,
) -> None:
    if own := _member_of(group):
        root, output = _rank_in(own, src, group_src), scatter_object_output_list
        if sent := _from_root("scatter_object_list", own, root, scatter_object_input_list, output):
            output[0] = sent[own.rank()]


def send_object_list(
    object_list: list[Any],
    dst: Any = None,
    group: Any = None,
    device: Any = None,
    group_dst: Any = None,
    **_: Any,
) -> None:
    if own := _member_of(group):
        data = own.last_sent_objects = pickle.dumps(object_list)
        own.messages.send(f"objects{_rank_in(own, dst, group_dst)}", own.rank(), data)
        own.ledger.note("send_object_list", size=len(data))


def recv_object_list(
    object_list: list[Any],
    src: Any = None,
    group: Any = None,
    device: Any = None,
    group_src: Any = None,
    **_: Any,
) -> int:
    """A peer that has not been rehearsed sends what this rank last sent."""
    if (own := _member_of(group)) is None:
        return -1
    source = _rank_in(own, src, group_src)
    message = own.messages.receive(f"objects{own.rank()}", source)
    data = message.content if message else own.last_sent_objects
    if data is None:
        own.ledger.end("stuck", f"it waits for objects from rank {own.members[source]}")
    own.ledger.note("recv_object_list", [object_list], size=len(data))
    _copy_into(object_list, pickle.loads(data)[: len(object_list)])
    return own.members[source]


FUNCTIONS = (
    all_gather_object,
    gather_object,
    broadcast_object_list,
    scatter_object_list,
    send_object_list,
    recv_object_list,
)
