"""Probe records of made-up trainings. Each tensor stands for one number, from which its checksum follows."""

import json
import zlib
from dataclasses import asdict
from functools import cache

from seatrial.config.load import resolve
from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.plan.matrix import make_plan
from seatrial.plan.shapes import Shape
from seatrial.probe import schema
from seatrial.probe.ends_schema import Ends
from seatrial.runs.probe import Process
from tests.validation.results import RECIPE

NAMES = ("a", "b", "c", "d")
DDP = {"copies": 1}


def learning(name, updates):
    return ord(name[0]) + 0.5 * updates


def initial(name, _updates):
    return learning(name, 0)


def only(odd_name, odd, usual=learning):
    """Give one tensor another course than the rest."""
    return lambda name, updates: (odd if name == odd_name else usual)(name, updates)


def summary(values):
    return {
        "sums": [None if each is None else zlib.crc32(repr(float(each)).encode()) for each in values],
        "norms": [None if each is None else abs(each) for each in values],
        "samples": [None if each is None else [each, each + 1] for each in values],
    }


def training(
    rank=0,
    world=1,
    updates=10,
    tensors=None,
    weight=learning,
    gradient=lambda name, updates: learning(name, updates) / 7,
    cleared=False,
    rates=lambda _updates: [0.1],
    batch=None,
    fed=None,
    loss=None,
    megabytes=lambda _updates: 100,
    traits=("profiled",),
    loader=None,
    unreadable=None,
    more=(),
):
    """Return one rank's records. `tensors` gives by name what differs from a model's trained tensor."""
    tensors = tensors or {name: {} for name in NAMES}
    usual = {"size": 100, "dtype": "float32", "root": 0, "optimizer": 0, "group": 0}
    described = [schema.TensorInfo(name=name, **usual | facts) for name, facts in tensors.items()]
    batch = batch or (lambda step: 1000 * rank + step)
    fed, loss = fed or batch, loss or (lambda step: 2 + rank - step / 100)
    records = [
        schema.Header(format=1, node="node", rank=rank, world=world),
        schema.TrainingBegan(torch="2", rank=rank, world=world),
        schema.Tensors(described, unreadable or {}),
        schema.Weights(when="backward", backwards=1, **summary([weight(name, 0) for name in tensors])),
        schema.ModelEnds(Ends([], [], [], "")),
        schema.Dtype("compute"),
        schema.TrainedPositions(0, {}),
        schema.Stepped(0),
    ]
    for step in range(updates):
        counts = {"updates": step, "backwards": step + 1}
        place = {"loader": 0, "epoch": 1, "position": step, "workers": 0} | (loader(step) if loader else {})
        gradients = summary([gradient(name, step) for name in tensors])
        at_step = summary([0] * len(tensors)) if cleared else gradients
        data = {"batches": [batch(step)], "samples": [batch(step)], "inputs": [(fed(step), 8)]}
        records += [
            schema.Batch(digest=batch(step), size=8, backwards=step, **place),
            schema.Backward(number=step + 1, updates=step, loss=loss(step), traits=list(traits), **data),
            schema.Gradients("backward", norms=gradients["norms"], **counts),
            schema.Weights(**summary([weight(name, step) for name in tensors]), **counts),
            schema.Update(rates=rates(step), host_mb=megabytes(step), **counts),
            schema.Gradients("step", norms=at_step["norms"], sums=at_step["sums"], **counts),
        ]
    return [*records, *more]


def process(without=(), **facts):
    return Process(record for record in training(**facts) if not isinstance(record, without))


def ranks(*each, **shared):
    """Return a process for each mapping, which says how that rank differs from `shared`."""
    return [process(rank=rank, world=len(each), **shared | own) for rank, own in enumerate(each)]


def alike(**facts):
    return {name: dict(facts) for name in NAMES}


def shape(gpus, **parts):
    return Shape(**{"gpus": gpus, "nodes": 1, "gpus_per_node": gpus, "fsdp": 1, "cp": 1} | parts)


def write(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps({"event": record.kind, "time": 0} | asdict(record)) + "\n" for record in records]
    (folder / f"{records[0].rank}.jsonl").write_text("".join(lines))


@cache
def _plan():
    recipe = Recipe.model_validate(RECIPE | {"embedded": "."})
    return make_plan(resolve(Settings(gpus=[1], device="cpu"), recipe), recipe)


def concluded(check, facts):
    return check(_plan(), {}).conclude(facts)


def assert_concludes(check, facts, outcome, words):
    """`outcome` is a cause, a status or `n/a`, and `words` are a part of the detail."""
    result = concluded(check, facts)
    assert (result.cause or (result.status if result.applies else "n/a")) == outcome, result.detail
    assert words in result.detail
    return result
