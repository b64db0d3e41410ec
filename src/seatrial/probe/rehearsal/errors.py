"""What an exception of a rehearsed rank proves."""

from __future__ import annotations

import math
import pickle
import re
import sys
import traceback
from types import FrameType
from typing import Any

from .dependence import Dependence, tested_values
from .schema import Site
from .stacks import frames_from, is_trainers, place_of, torch_path

Frames = list[tuple[FrameType, int]]
"""Each with its line, innermost first."""

NUMBERS = "it may rest on weights, gradients or a loss, which mean nothing in a faked world"

_REFUSED_VALUE = re.compile(r"(?i)LinAlg|\b(?:nan|inf|finite)\b|probabilit|between 0 and 1|\bstd\b")
"""How torch's kernels refuse a number, such as a matrix whose gathered rows are all the same."""
_NEEDS_A_PEER = (OSError, EOFError, pickle.UnpicklingError)
"""What a missing file, a closed port or a timeout raises."""
_DISTRIBUTED = ("/distributed/", "/nn/parallel/")
_NOT_FAKED = {
    "/distributed/checkpoint/": "it arose in a distributed checkpoint, of which only this rank's part exists",
    "/distributed/_symmetric_memory/": "it arose in symmetric memory, which needs real peers",
    "/distributed/rpc/": "it arose in torch's RPC, which needs real peers",
    "/distributed/rendezvous.py": "it arose in a rendezvous, which needs real peers",
}


def chain_of(error: BaseException) -> list[BaseException]:
    """Return an exception and those that led to it."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain


def frames_of(error: BaseException) -> Frames:
    """Return the whole stack at which an exception was raised, also above the frame that caught it."""
    inner = list(traceback.walk_tb(error.__traceback__))[::-1]
    outer = frames_from(inner[-1][0].f_back) if inner else []
    return inner + [(frame, frame.f_lineno) for frame in outer]


def lacks_a_peer(error: BaseException) -> str | None:
    """Say why an exception may only show that the other ranks are not there."""
    torch_errors = getattr(sys.modules.get("torch.distributed"), "DistError", ())
    for each in chain_of(error):
        if isinstance(each, (_NEEDS_A_PEER, torch_errors)):
            return f"the {type(each).__name__} may be about a file or an answer that another rank provides"
        for frame, _ in frames_of(each):
            path = torch_path(frame.f_code.co_filename) or ""
            if reason := next((text for part, text in _NOT_FAKED.items() if path.startswith(part)), None):
                return reason
    return None


def _is_measured(value: Any) -> bool:
    torch = sys.modules["torch"]
    return isinstance(value, float) or (isinstance(value, torch.Tensor) and value.is_floating_point())


def _has_nan(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    torch = sys.modules["torch"]
    is_plain = type(value) is torch.Tensor and value.layout == torch.strided and not value.is_meta
    if is_plain and not value.untyped_storage().nbytes():  # FSDP has freed it, and reading it would crash
        return False
    # Any other tensor may be memory that was never written.
    return is_plain and (value.numel() == 1 or value.requires_grad) and bool(value.isnan().any())


class Failure:
    """The place of one exception, or of a call of `sys.exit`."""

    def __init__(self, frames: Frames, dependence: Dependence, is_exit: bool = False) -> None:
        own = [(frame, line) for frame, line in frames if is_trainers(frame.f_code.co_filename)]
        self._frames, self._dependence = frames, dependence
        self._stack = tuple(place_of(frame, line) for frame, line in own)
        self._variables = {**own[0][0].f_globals, **own[0][0].f_locals} if own else {}
        self._statement = dependence.statement_at(self._stack)
        innermost = place_of(*frames[0]) if frames else None
        self._in_torch = (innermost and torch_path(innermost.file)) or ""
        raising = dependence.statement_at((innermost,)) if innermost else None
        self._was_raised = bool(raising and raising.is_check)
        """Whether a `raise` or an `assert` made it, and not an operation that went wrong."""
        is_trainers_check = bool(self._statement and self._statement.is_check)
        self._on_purpose = is_exit or is_trainers_check or self._in_torch.startswith("/testing/")

    def site(self) -> Site:
        return self._dependence.error_site(self._stack, self._on_purpose)

    def doubt_if_unnamed(self, error: BaseException | None, has_faked_numbers: bool) -> str | None:
        """Say why it proves nothing unless its words show a cause, such as sizes that do not match."""
        if self._was_raised:
            return None
        if self._in_torch.startswith(_DISTRIBUTED):
            return "it arose inside torch's distributed code, which may need more than the faked world has"
        return NUMBERS if has_faked_numbers and _REFUSED_VALUE.search(repr(error)) else None

    def rests_on_numbers(self) -> bool:
        """Tell whether weights, losses or gradients may be behind it. In a faked world they mean nothing."""
        check = self._statement if self._on_purpose else None
        if check and any(map(_is_measured, tested_values(check, self._variables))):
            return True
        return any(_has_nan(value) for frame, _ in self._frames for value in frame.f_locals.values())
