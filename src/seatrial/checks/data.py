"""The `data` check: data-parallel ranks, and a rank's loader workers, read different batches."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby, permutations

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed
from seatrial.plan.shapes import Shape
from seatrial.runs.probe import Event, Process
from seatrial.runs.verdict import CheckResult

Stream = Sequence[Hashable]


def _loaders(rank: Process) -> list[dict[int, list[Event]]]:
    """Return the batches of each loader that is trained on, by epoch. A validation is read all at once."""
    loaders: dict[int, dict[int, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for batch in rank.events["batch"]:
        loaders[batch["loader"]][batch["epoch"]].append(batch)
    return [
        epochs
        for epochs in loaders.values()
        if any(len({batch["backwards"] for batch in batches}) > 1 for batches in epochs.values())
    ]


def _loaded(rank: Process) -> Stream:
    columns = [[batch["digest"] for epoch in epochs.values() for batch in epoch] for epochs in _loaders(rank)]
    return list(zip(*columns, strict=False))


def _fed(rank: Process) -> list[tuple[int, ...]]:
    """Return what went into the model, for a trainer that has no DataLoader."""
    passes = (tuple(digest for digest, _ in each["inputs"]) for each in rank.events["backward"])
    return [each for each in passes if each]


def check_data(ranks: list[Process], shape: Shape, shared_batches: bool) -> CheckResult:
    first = ranks[0]
    from_loader = all(map(_loaded, ranks))
    streams = [(_loaded if from_loader else _fed)(rank) for rank in ranks]
    length = min(map(len, streams))
    if repeated := _by_workers(ranks) or _restarted(first):
        return repeated
    if length < 2:
        return not_measured(
            "Fewer than two batches were seen on some rank, from a DataLoader or going into a module."
        )
    groups = defaultdict(list)
    for rank, stream in zip(ranks, streams, strict=True):
        groups[tuple(stream[:length])].append(rank)
    commonest, alike = max(groups.items(), key=lambda pair: len(pair[1]))
    if len(set(commonest)) == 1:
        return noted(
            "Every step has the same batch, as with a dataset of one batch or a benchmark's made-up data."
        )
    if len(alike) > shape.gpus // shape.dp:
        if shared_batches:
            return passed(f"{len(alike)} ranks share their batches, as the recipe says that they do.")
        return _shared(alike, length, shape)
    if found := (shape.dp == shape.gpus and not shared_batches and _out_of_step(ranks, streams)):
        return found
    if len(fed := _fed(first)) >= 4 and len(set(fed)) == 1:
        return noted("The loader's batches vary, but not what was seen to enter the model. Is each one used?")
    if order := _same_order(first):
        return order
    if len(groups) == 1:
        return passed(f"The first {count(length, 'batch')} vary, and no loader worker repeats another's.")
    return passed(
        f"The {len(groups)} data-parallel groups read different data in their first {count(length, 'batch')}."
    )


def _shared(alike: list[Process], length: int, shape: Shape) -> CheckResult:
    """Decide whether ranks with the same batches do the same work twice."""
    one, other = alike[0], alike[-1]
    detail = f"Ranks {one.rank} and {other.rank} read the same first {count(length, 'batch')}"
    detail += f", as do {len(alike) - 2} more." if len(alike) > 2 else "."
    plain = {name for name, each in one.tensors.items() if "root" in each and not each.get("shard")}
    starts = [
        {name: value for name, value in rank.by_name(rank.start.get("sums")).items() if name in plain}
        for rank in (one, other)
    ]
    talks, declared = "communicates" in one.traits, shape.dp < shape.gpus
    if (talks and not declared) or (starts[0] != starts[1] and shape.tp * shape.pp == 1):
        return noted(
            f"{detail} They seem to split the model or the sequence; if so, give `tp` or `cp` in the recipe."
        )
    same_losses = len(set(one.losses)) > 1 and one.has_losses_of(other)
    if not same_losses:
        if one.samples_actions:
            return noted(f"{detail} They sample their own actions, as a policy does from shared prompts.")
        mine, theirs = (
            [[*map(tuple, each["inputs"])] for each in rank.events["backward"]] for rank in (one, other)
        )
        constant = set.intersection(*map(set, mine)) if mine else set()
        same_input = all(set(a) & set(b) - constant for a, b in zip(mine, theirs, strict=False))
        sizes = {batch["size"] for batch in one.events["batch"]}
        whole = all(inputs and inputs[0][1] in sizes for inputs in mine)
        seen = "profiled" in one.traits
        # With dropout or diffusion noise, the same data gives different losses.
        if not (declared or ("random" in one.traits and (same_input or (whole and seen)))):
            return noted(f"{detail} Their losses differ, so each may take its own part of a batch.")
    hint = "Does the sampler know the rank, or the seed differ by rank?"
    return failed("duplicate_data", f"{detail} {hint}", other)


def _out_of_step(ranks: list[Process], streams: list[Stream]) -> CheckResult | None:
    """Find a second rank that reads the first one's stream of batches, but a little earlier or later."""
    if len(ranks) < 2 or any(len(set(stream[:5])) < 5 for stream in streams[:2]):
        return None
    (one, other), (mine, theirs) = ranks[:2], streams[:2]
    for lag in (1, 2):
        if any(a[lag:] == b[: len(a) - lag] for a, b in permutations((mine[:8], theirs[:8]))):
            detail = f"Ranks {one.rank} and {other.rank} read the same batches, {count(lag, 'step')} apart."
            return failed("duplicate_data", f"{detail} Does each move on by the batches of all ranks?", other)
    if mine[0] != theirs[0]:
        return None
    detail = f"Ranks {one.rank} and {other.rank} begin with the same batch"
    # An evaluation on the first rank alone draws from the stream too, and puts the ranks out of step.
    evaluated = {digest for each in one.events["backward"] for digest in each.get("evaluated", ())}
    passes = _fed(other)
    if any(each[0] in evaluated and each[0] != passes[0][0] for each in passes[1:]):
        detail += f", and rank {other.rank} then trains on what rank {one.rank} has drawn to evaluate."
        return failed("duplicate_data", f"{detail} Does the seed differ by rank?", other)
    return noted(f"{detail}, and then differ. Unless it is for warming up, does the seed differ by rank?")


def _by_workers(ranks: list[Process]) -> CheckResult | None:
    for rank in ranks:
        for epochs in _loaders(rank):
            batches = next(iter(epochs.values()))
            workers = batches[0]["workers"]
            runs = [len(list(same)) for _, same in groupby(batch["digest"] for batch in batches)]
            if workers > 1 and len(runs) > 1 and set(runs[:-1]) == {workers} and runs[-1] <= workers:
                detail = (
                    f"Each batch comes {workers} times in a row, "
                    f"once from each of the loader's {workers} workers."
                )
                if rank.samples_actions and "length" in batches[0]:
                    return noted(f"{detail} A policy may mean to use its prompts again.")
                return failed(
                    "duplicate_data", f"{detail} Does the dataset split itself, or seed itself, by worker?"
                )
    return None


def _restarted(rank: Process) -> CheckResult | None:
    """Find a loader that is started again for each step, and so gives only its first batch."""
    for _, found in groupby(
        sorted(rank.events["batch"], key=lambda each: each["loader"]), lambda each: each["loader"]
    ):
        batches = list(found)
        each_step = len({batch["backwards"] for batch in batches}) >= 4 and not any(
            batch["position"] for batch in batches
        )
        same = len({batch["digest"] for batch in batches}) == 1 and len(set(_fed(rank))) == 1
        if each_step and same and (length := batches[0].get("length", 0)) > 1:
            detail = f"Every step trains on the first of the loader's {length} batches."
            return failed("duplicate_data", f"{detail} Is its iterator made anew for each step?")
    return None


def _same_order(rank: Process) -> CheckResult | None:
    for epochs in _loaders(rank):
        starts = [
            [batch["digest"] for batch in batches[:2]] for batches in epochs.values() if len(batches) > 1
        ]
        if len(starts) > 1 and starts[0] == starts[1]:
            return noted("Each epoch begins with the same batches. Is the sampler's set_epoch() called?")
    return None
