"""The records of a trace, which each rank writes to a file of its own beside those of `schema.py`.

A trace is large, and only comparisons read it. Its lines have the same form and rules as the other records.
`update` is the number of the update that a record belongs to, counted from 1 in each process.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, get_args

from .schema import Event
from .schema import Fingerprints as Fingerprints

SUFFIX = ".trace"
PROJECTIONS = 16
"""The numbers in a fingerprint. They estimate a distance to within about a quarter of it."""
UNORDERED = 8
"""So many of the projections of a module's output ignore the positions within a sample."""

Precision = Literal["float32", "tf32", "bfloat16", "float16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
"""From the finest to the one with the most hazards."""
Mixing = Literal["none", "batch_norm", "unknown"]
"""Whether a module's output for one sample depends on the other samples of its batch."""


@dataclass(frozen=True)
class TracedWeights(Event):
    """The state from which the traced updates start."""

    kind = "traced_weights"
    update: int
    trained: Fingerprints
    """What this rank's optimizers change."""
    others: Fingerprints
    """Frozen tensors, and those that another rank or no optimizer changes."""
    dtypes: dict[str, str]
    """Of the tensors that are not in float32."""


@dataclass(frozen=True)
class BatchField:
    """One field of all of an update's batches."""

    total: int = 0
    """The sum of the samples' digests."""
    rows: int = 0
    order: int = 0
    """A digest that also depends on the order of the samples."""
    groups: int = 0
    """A digest of which samples shared a batch."""
    varies: bool = False
    """Whether the samples differ from each other."""
    is_float: bool = False
    shapes: list[list[int]] = field(default_factory=list)
    """Each shape that it had in a batch."""


@dataclass(frozen=True)
class TracedCalls:
    """Module calls in the order in which they end, each added up over an update's passes.

    In `inputs` and `outputs`, a size counts vectors along the last dimension, a shape is that dimension's
    length, and a position stands for the dimensions between the first and the last.
    """

    names: list[str]
    """A module that one pass calls again has `#2` and so on after its name."""
    inputs: Fingerprints
    """Of each call's first tensor."""
    outputs: Fingerprints
    mixing: dict[str, Mixing]
    """Where it is known."""
    draws: dict[str, int]
    """A digest of the random state, for each call that ends with another state than the call before it."""


@dataclass(frozen=True)
class TracedForward(Event):
    """All that led up to an update's backward passes."""

    kind = "traced_forward"
    update: int
    passes: int
    buffers: Fingerprints
    """As they were before the first pass, if the traced updates start here."""
    loaded: dict[str, BatchField]
    """What DataLoaders gave, by its key or place in the batch."""
    fed: dict[str, BatchField]
    """What came into the model from outside, by the name of the argument."""
    calls: TracedCalls
    output_gradients: Fingerprints
    """Of the gradient at the model's last output."""
    directions: Fingerprints
    """Of the same, with each vector scaled to a length of 1."""
    draws_before: int
    draws_after: int
    """Digests of the random state if numbers were drawn before the model's calls or after them, or else 0."""
    precision: Precision
    """The coarsest that was seen."""
    compiled: bool
    """Whether compiled code ran, in which no module can be watched."""
    cut_short: bool
    """Whether there were too many calls to watch them all."""
    loss: float | None = None
    """The sum of the values on which the backward passes were called."""
    batch_norm: bool = False
    """Whether the model has one in training mode, even where it cannot be watched."""


@dataclass(frozen=True)
class TracedGradients(Event):
    """Gradients without a loss scale. An update has several records if its optimizers show them in turn."""

    kind = "traced_gradients"
    update: int
    trained: Fingerprints
    others: Fingerprints
    before_clipping: bool
    """False if they were first seen at the step, after any clipping by the trainer's own code."""
    scaled_by: float | None = None
    """The factor, if they have been multiplied by one at most once since the last backward pass."""


@dataclass(frozen=True)
class TracedUpdate(Event):
    """By how much the trained tensors have changed."""

    kind = "traced_update"
    update: int
    changes: Fingerprints
    elementwise: bool
    """Whether all optimizers are known to update each value from its own gradient alone."""
