"""A trace: what all ranks of one training recorded of a few updates, put together."""

import base64
import zlib
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter, with_config

from seatrial.checks.traces.wholes import Whole
from seatrial.probe.trace_schema import BatchField, Mixing, Precision

_FORMAT = "1:"


class Activation(NamedTuple):
    """The fingerprint of a module's input or output, added up over an update's samples."""

    projections: tuple[float, ...]
    norm: float
    vectors: int
    """How many it has along its last dimension, on all ranks and in all passes."""
    width: str
    """That dimension's length. Empty if it varies."""
    layout: int
    """A digest of the dimensions between the first and the last, or 0 if they vary."""


class Call(NamedTuple):
    input: Activation | None
    output: Activation | None
    mixing: Mixing
    draws: int
    """A digest of the random numbers that were drawn since the call before it ended, or 0."""


@dataclass
class Step:
    """One update. `probe/trace_schema.py` explains the fields."""

    gradients: dict[str, Whole] = field(default_factory=dict)
    scaled_by: float | None = 1
    """What the trainer's own code had multiplied the gradients by when they were seen, if that is known."""
    clipped: bool = False
    """Whether that was a clipping."""
    changes: dict[str, Whole] | None = None
    """None if the training ended before the next update."""
    elementwise: bool = True
    loaded: dict[str, BatchField] = field(default_factory=dict)
    fed: dict[str, BatchField] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    output_gradients: dict[str, Activation] = field(default_factory=dict)
    directions: dict[str, Activation] = field(default_factory=dict)
    draws_before: int = 0
    draws_after: int = 0
    loss: float | None = None
    """The mean over the ranks that have one."""
    loss_ranks: int = 1
    passes: int = 0
    precision: Precision = "bfloat16"
    compiled: bool = False
    cut_short: bool = False
    batch_norm: bool = False


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass
class Trace:
    weights: dict[str, Whole]
    """Before the first step, frozen ones too."""
    dtypes: dict[str, str]
    """Of the weights that are not in float32."""
    buffers: dict[str, Whole]
    steps: list[Step]

    def packed(self) -> str:
        """Return the text that stands for it in a report."""
        return _FORMAT + base64.b64encode(zlib.compress(_adapter().dump_json(self))).decode()


@cache
def _adapter() -> TypeAdapter[Trace]:
    return TypeAdapter(Trace)


@lru_cache(maxsize=4)
def unpacked(text: str | None) -> Trace | None:
    """Return None for a text that is damaged or of a later format."""
    if not (text and text.startswith(_FORMAT)):
        return None
    try:
        return _adapter().validate_json(zlib.decompress(base64.b64decode(text.removeprefix(_FORMAT))))
    except (ValueError, zlib.error):
        return None
