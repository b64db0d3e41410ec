"""Reading and comparing the traces of 256 ranks, each with a shard of a model of 80 layers like Llama's."""

import base64
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from seatrial.checks.traces.comparison import compare_traces
from seatrial.checks.traces.reading import read_trace
from seatrial.probe import schema, trace_schema
from seatrial.probe.records import Records
from seatrial.probe.trace_schema import Fingerprints

RANKS, LAYERS, WIDTH = 256, 80, 8192
WITH_WEIGHTS = [
    *("input_layernorm", "post_attention_layernorm"),
    *(f"self_attn.{each}_proj" for each in "qkvo"),
    *(f"mlp.{each}_proj" for each in ("gate", "up", "down")),
]
TENSORS = [f"model.layers.{layer}.{name}.weight" for layer in range(LAYERS) for name in WITH_WEIGHTS]
CALLS = [
    f"model.layers.{layer}.{name}".rstrip(".")
    for layer in range(LAYERS)
    for name in (*WITH_WEIGHTS, "self_attn", "mlp.act_fn", "mlp", "")
]
UPDATES = (1, 2, 3, 11, 12, 21, 22)
"""The first ones, and those after two saves."""


def write_rank(folder: Path, rank: int) -> None:
    chance, none = np.random.default_rng(rank), Fingerprints()

    def table(names: list[str], size: int, shape: list[int], position: int) -> Fingerprints:
        numbers = chance.random((len(names), trace_schema.PROJECTIONS + 1), np.float32).tobytes()
        columns = ([each] * len(names) for each in (size, str(shape), position))
        return Fingerprints(names, base64.b64encode(numbers).decode(), *columns)

    def shards() -> Fingerprints:
        return table(TENSORS, WIDTH * WIDTH // RANKS, [WIDTH, WIDTH], 10**9 + rank)

    records = Records(folder, trace_schema.SUFFIX)
    records.write(schema.TrainingBegan("", rank, RANKS))
    calls = trace_schema.TracedCalls(CALLS, none, none, dict.fromkeys(CALLS[::2], "none"), {})
    for update in UPDATES:
        if update - 1 not in UPDATES:
            records.write(trace_schema.TracedWeights(update, shards(), none, {}))
        records.write(trace_schema.TracedGradients(update, shards(), none, True))
        inputs, outputs = (table(CALLS, 4096, [WIDTH], 10**9) for _ in range(2))
        seen = replace(calls, inputs=inputs, outputs=outputs)
        records.write(
            trace_schema.TracedForward(
                update, 1, none, {}, {}, seen, none, none, 0, 0, "bfloat16", False, False
            )
        )
        records.write(trace_schema.TracedUpdate(update, shards(), True))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rank in range(RANKS):
            write_rank(folder, rank)
        size = max(path.stat().st_size for path in folder.iterdir())
        began = time.perf_counter()
        new, old = read_trace(folder), read_trace(folder)
        assert new and old
        found = compare_traces(new, old, "itself")
        seconds = time.perf_counter() - began
    assert found.identical and found.steps == 3 and found.coverage and found.coverage.is_enough
    print(f"trace of one rank: {size / 1e6:.1f} MB (target: at most 5 with the other records)")
    print(f"reading two such runs and comparing them: {seconds:.1f} s (target: under 30)")
    print(f"memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB (target: under 1,000)")
    print(f"in report.json: {len(new.packed()) / 1e6:.1f} MB for each run")


if __name__ == "__main__":
    main()
