"""A process group whose other members are not there. Both Python and torch's C++ call its methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._distributed_c10d import _create_work_from_future

from .. import wrapping
from . import answers
from .ledger import Ledger, RefusedError
from .messages import Messages

Tensors = Sequence[Any]


def _plain(value: Any) -> Any:
    """Return tensors that autograd does not watch: a real collective changes no version counter."""
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    return value.data if isinstance(value, torch.Tensor) else value


def _collective(method: Callable[..., Tensors]) -> Callable[..., Any]:
    """Run a method outside autograd and torch.compile, and return its tensors as work that is done."""

    @functools.wraps(method)
    def seatrial_hook(group: FakeGroup, *arguments: Any, **keywords: Any) -> Any:
        compiler = torch._C._dynamo.eval_frame.set_eval_frame(None)
        try:
            with torch.no_grad(), torch._C._InferenceMode(_has_inference_tensor(arguments)):
                result = method(group, *_plain(arguments), **keywords)
            future = torch.futures.Future()
            future.set_result(list(result))
            return _create_work_from_future(future)
        finally:
            torch._C._dynamo.eval_frame.set_eval_frame(compiler)

    wrapping.keep_uncompiled(seatrial_hook)
    return seatrial_hook


def _has_inference_tensor(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_inference_tensor, value))
    return isinstance(value, torch.Tensor) and bool(value.is_inference())


def _listed(tensors: Any) -> Tensors:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _operation(options: Any) -> Any:
    return getattr(options, "reduceOp", torch.distributed.ReduceOp.SUM if options is None else options)


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


class FakeGroup(torch.distributed.ProcessGroup):  # type: ignore[misc]
    """The methods have the names and the arguments of torch's. Ranks in them count within the group."""

    def __init__(self, rank: int, members: list[int], key: str, ledger: Ledger, messages: Messages) -> None:
        super().__init__(rank, len(members))
        self.members, self.key, self.ledger, self.messages = members, key, ledger, messages
        self.backend_name = ""
        self.last_sent_objects: bytes | None = None
        self._last_sent: list[Any] | None = None

    def name(self) -> str:
        """Only Python is told this. torch's C++ would take the group for a real one of that kind."""
        return self.backend_name

    def _get_backend(self, device: Any) -> Any:
        self.ledger.note("the process group's back end", [])
        return super()._get_backend(device)

    def note(self, name: str, filled: Sequence[Any] | None = None, **fields: Any) -> None:
        if self.size() > 1:
            self.ledger.note(name, filled, group=self.key, **fields)

    def _note_answer(self, name: str, inputs: Tensors, outputs: Tensors, agreed: str | None = None) -> None:
        """Record a collective whose answer assumes that all peers have these inputs."""
        are_numbers = answers.are_numbers(inputs)
        self.ledger.has_faked_numbers |= self.size() > 1 and inputs[0].is_floating_point()
        self.note(
            name,
            outputs if outputs and not are_numbers else None,
            agreed=answers.described(inputs) if agreed is None else agreed,
            size=max(answers.size_of(inputs), answers.size_of(outputs)),
            digest=None if are_numbers else answers.digest_of(inputs),
        )

    def _require_parts(self, name: str, whole: int, part: int, unit: str) -> None:
        if whole != part * self.size():
            raise RefusedError(
                f"{name} over {self.size()} ranks needs {part * self.size()} {unit}, not {whole}"
            )

    @_collective
    def allreduce(self, tensors: Any, opts: Any = None) -> Tensors:
        tensors = _listed(tensors)
        self._note_answer("all_reduce", tensors, tensors)
        for tensor in tensors:
            answers.reduce(tensor, _operation(opts), self.size())
        return list(tensors)

    allreduce_coalesced = allreduce

    @_collective
    def reduce(self, tensors: Any, opts: Any = None) -> Tensors:
        tensors, root = _listed(tensors), _root(opts)
        outputs = tensors if root == self.rank() else []
        self._note_answer(
            "reduce", tensors, outputs, f"{answers.described(tensors)} to rank {self.members[root]}"
        )
        for tensor in outputs:
            answers.reduce(tensor, _operation(opts), self.size())
        return list(tensors)

    @_collective
    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        parts, own = (outputs, inputs) if isinstance(inputs, torch.Tensor) else (outputs[0], inputs[0])
        self._require_parts("all_gather", len(parts), 1, "tensors")
        is_even = all(part.numel() == own.numel() for part in parts)
        self._note_answer("all_gather", [own], parts, answers.described([own] if is_even else parts))
        for part in parts:
            answers.fill(part, own)
        return list(parts)

    @_collective
    def allgather_into_tensor_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        outputs, inputs = _listed(outputs), _listed(inputs)
        self._note_answer("all_gather", inputs, outputs)
        for whole, own in zip(outputs, inputs):
            self._require_parts("all_gather", whole.numel(), own.numel(), "values")
            answers.gather(whole, own, self.rank(), self.size())
        return list(outputs)

    _allgather_base = all_gather_single = all_gather_single_coalesced = allgather_into_tensor_coalesced

    @_collective
    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        parts, agreed = outputs[0] if outputs else [], f"to rank {self.members[_root(opts)]}"
        self._note_answer("gather", inputs, parts, f"{answers.described(inputs)} {agreed}")
        for part in parts:
            answers.fill(part, inputs[0])
        return parts

    @_collective
    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        self._require_parts("reduce_scatter", len(inputs[0]), 1, "tensors")
        self._note_answer("reduce_scatter", inputs[0], outputs)
        answers.fill(outputs[0], inputs[0][self.rank()])
        answers.reduce(outputs[0], _operation(opts), self.size())
        return list(outputs)

    @_collective
    def reduce_scatter_tensor_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        outputs, inputs = _listed(outputs), _listed(inputs)
        self._note_answer("reduce_scatter", inputs, outputs)
        for own, whole in zip(outputs, inputs):
            self._require_parts("reduce_scatter", whole.numel(), own.numel(), "values")
            answers.fill(own, whole.reshape(self.size(), own.numel())[self.rank()])
            answers.reduce(own, _operation(opts), self.size())
        return list(outputs)

    _reduce_scatter_base = reduce_scatter_single = reduce_scatter_tensor_coalesced
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced

    @_collective
    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        self._require_parts("all_to_all", len(inputs), 1, "tensors")
        self._note_answer("all_to_all", inputs, outputs, agreed="")
        for part in outputs:
            answers.fill(part, inputs[self.rank()])
        return list(outputs)

    @_collective
    def alltoall_base(self, output: Any, input: Any, received: Any, sent: Any, opts: Any = None) -> Tensors:
        self._note_answer("all_to_all", [input], [output], agreed="")
        own = self._split(input, sent)[self.rank()]
        for part in self._split(output, received):
            answers.fill(part, own)
        return [output]

    all_to_all_single = alltoall_base

    def _split(self, tensor: Any, sizes: list[int]) -> Tensors:
        sizes = sizes or [len(tensor) // self.size()] * self.size()
        self._require_parts("all_to_all", len(sizes), 1, "sizes")
        if sum(sizes) != len(tensor):
            raise RefusedError(
                f"all_to_all over {self.size()} ranks splits {sum(sizes)} of {len(tensor)} rows"
            )
        return list(tensor.split(sizes))

    @_collective
    def broadcast(self, tensors: Any, opts: Any = None) -> Tensors:
        tensors = _listed(tensors)
        self._from_root("broadcast", _root(opts), tensors, [tensors[0]], 0)
        return list(tensors)

    @_collective
    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Tensors:
        if inputs:
            self._require_parts("scatter", len(inputs[0]), 1, "tensors")
            answers.fill(outputs[0], inputs[0][self.rank()])
        self._from_root("scatter", _root(opts), outputs, inputs[0] if inputs else [], self.rank())
        return list(outputs)

    def _from_root(self, name: str, root: int, outputs: Tensors, sent: Tensors, part: int) -> None:
        """The root keeps what it sends. The others get that if the root has been rehearsed."""
        if root >= self.size():
            raise RefusedError(f"{name} from rank {root} in a group of {self.size()} ranks")
        agreed = f"{answers.described(outputs)} from rank {self.members[root]}"
        if root == self.rank():
            self.messages.send(name, root, answers.copies_of(sent) if self.size() > 1 else None)
            self.note(name, agreed=agreed, size=answers.size_of(sent))
            return
        message = self.messages.receive(name, root)
        if message and answers.fits(message.content[part], outputs[0]):
            answers.fill(outputs[0], message.content[part])
        else:
            message = None
            answers.keep_as_it_is(outputs[0])
            self.ledger.has_faked_numbers |= outputs[0].is_floating_point()
        filled = None if answers.are_numbers(outputs) else outputs
        self.note(
            name, filled, agreed=agreed, size=answers.size_of(outputs), sender=message and message.sender
        )

    @_collective
    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> Tensors:
        self._last_sent = answers.copies_of(tensors)
        self.messages.send(f"send{dstRank}", self.rank(), self._last_sent)
        self.ledger.note("send", size=answers.size_of(tensors))
        return list(tensors)

    @_collective
    def recv(self, tensors: Any, srcRank: int, tag: int = 0) -> Tensors:
        """A peer that has not been rehearsed sends what this rank last sent, or else zeros."""
        message, tensor = self.messages.receive(f"send{self.rank()}", srcRank), tensors[0]
        known = message.content if message else self._last_sent
        if known and answers.fits(known[0], tensor):
            answers.fill(tensor, known[0])
        else:
            tensor.zero_()
        self.ledger.has_faked_numbers |= tensor.is_floating_point()
        self.ledger.note(
            "recv", None if answers.are_numbers(tensors) else tensors, size=answers.size_of(tensors)
        )
        return list(tensors)

    def recv_anysource(self, *arguments: Any) -> None:
        self.ledger.end("stuck", "it waits for a message from any rank")

    @_collective
    def barrier(self, opts: Any = None) -> Tensors:
        self.note("barrier")
        return []

    def monitored_barrier(self, *arguments: Any, **keywords: Any) -> None:
        self.note("monitored_barrier")

    def _start_coalescing(self, device: Any) -> None:
        """Each call is answered at once, so there is nothing to put together."""

    @_collective
    def _end_coalescing(self, device: Any) -> Tensors:
        return []
