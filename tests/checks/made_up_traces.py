"""Traces of a model of four layers, with made-up numbers."""

import base64
import random
from array import array

from seatrial.checks.traces.trace import Activation, Call, Step, Trace
from seatrial.checks.traces.wholes import Whole, root_mean_square
from seatrial.probe.records import Records
from seatrial.probe.schema import TrainingBegan
from seatrial.probe.trace_schema import (
    PROJECTIONS,
    SUFFIX,
    BatchField,
    Fingerprints,
    TracedCalls,
    TracedForward,
    TracedGradients,
    TracedWeights,
)

LAYERS = "abcd"


def numbers(*seed, off=0.0):
    """Return the same projections for the same seed, moved by the share `off` in a direction of their own."""
    usual, other = random.Random(repr(seed)), random.Random(repr((seed, off)))
    return tuple(usual.choice((-1, 1)) + off * other.choice((-1, 1)) for _ in range(PROJECTIONS))


def whole(*seed, off=0.0):
    projections = numbers(*seed, off=off)
    return Whole(projections, root_mean_square(projections), 16, "[4, 4]")


def activation(*seed, off=0.0):
    return Activation(numbers(*seed, off=off), 1, 8, "[4]", 1)


def trace(seed=0, samples=0, rows=8, steps=3, from_step=1, names=LAYERS, **changes):
    """The `changes`, which `step` explains, hold from `from_step` on."""
    weights = {
        f"{name}.weight": whole("weight", layer, seed).times(1 + seed / 50)
        for name, layer in zip(names, LAYERS, strict=True)
    }
    made = [
        step(number, samples, rows, names, **(changes if number >= from_step else {}))
        for number in range(1, steps + 1)
    ]
    return Trace(weights, {}, {}, made)


def step(number, samples, rows, names, factors=(1,), off=0.0, wrong_layer=None, draws=0, rate=1, **facts):
    """The gradients are scaled by `factors` in turn, and are `off`. Outputs differ from `wrong_layer` on."""
    field = BatchField(1000 * number + samples, 8, order=rows, groups=rows, varies=True, shapes=[[rows, 4]])
    gradients, changes, calls, given = {}, {}, {}, activation("input", number)
    for place, (name, layer) in enumerate(zip(names, LAYERS, strict=True)):
        gradient = whole("gradient", layer, number, off=off)
        gradients[f"{name}.weight"] = gradient.times(factors[place % len(factors)])
        changes[f"{name}.weight"] = whole("change", layer, number).times(1e-3 * rate)
        output = activation("output", layer, number, off=0.3 * (layer >= (wrong_layer or "z")))
        calls[name], given = Call(given, output, "unknown", draws * (layer == "b")), output
    usual = {"loss": 2.0, "passes": 8 // rows, "precision": "float32"}
    return Step(
        gradients=gradients,
        changes=changes,
        loaded={"tokens": field},
        fed={"tokens": field},
        calls=calls,
        directions={names[-1]: activation("directions", number, samples, facts.pop("targets", 0))},
        output_gradients={names[-1]: activation("at the output", facts.pop("weighting", 0))},
        **usual | facts,
    )


def write_trace(folder, rank=0, world=1, factor=1):
    """Write a rank's file, for one update of two tensors whose gradients are scaled by `factor`."""

    def table(kind, factor=1):
        values = [factor * value for name in "ab" for value in (*numbers(kind, name), 1)]
        packed = base64.b64encode(array("f", values).tobytes()).decode()
        return Fingerprints(["a", "b"], packed, [16] * 2, ["[4, 4]"] * 2, [1] * 2)

    none, records = Fingerprints(), Records(folder, SUFFIX)
    calls = TracedCalls([], none, none, {}, {})
    records.write(TrainingBegan("", rank, world))
    records.write(TracedWeights(1, table("weight"), none, {}))
    records.write(TracedGradients(1, table("gradient", factor), none, before_clipping=True))
    records.write(TracedForward(1, 1, none, {}, {}, calls, none, none, 0, 0, "float32", False, False))
