"""The `data` check: data-parallel ranks, and a rank's loader workers, read different batches."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, permutations

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage
from seatrial.checks.outcomes import failed, not_measured, noted, passed
from seatrial.plan.shapes import Shape
from seatrial.probe.schema import Backward, Batch
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

Stream = list[tuple[int, ...]]
"""For each step, the digests of its data."""
Epoch = list[Batch]

_FEWEST_BATCHES = 2
"""How many batches each rank must show. Ranks may share a single batch for warming up."""
_FEWEST_REPEATED_STEPS = 4
"""The same data at this many steps in a row cannot be chance."""
_DISTINCT_BATCHES = 5
"""Shifted streams are sought only if this many first batches all differ: a tiny dataset matches itself."""
_COMPARED_BATCHES = 8
_LAGS = (1, 2)
"""The steps by which one rank's stream is shifted to compare it with another's."""


@dataclass(frozen=True)
class DataFacts:
    ranks: list[Process]
    shape: Shape
    shared_batches: bool = False
    """The recipe's `training.shared_batches`."""

    @cached_property
    def streams(self) -> list[Stream]:
        """Each rank's batches, from its DataLoaders if all have one, or else as they enter the model."""
        loaded = [_batches_from_loaders(rank) for rank in self.ranks]
        return loaded if all(loaded) else [_model_inputs(rank) for rank in self.ranks]

    @cached_property
    def length(self) -> int:
        """The number of batches that was seen on every rank."""
        return min(map(len, self.streams))

    @cached_property
    def readers(self) -> dict[tuple[tuple[int, ...], ...], list[Process]]:
        """Map each distinct stream of batches to the ranks that read it."""
        groups = defaultdict(list)
        for rank, stream in zip(self.ranks, self.streams, strict=True):
            groups[tuple(stream[: self.length])].append(rank)
        return groups


class DataCheck(Check[DataFacts]):
    name = "data"

    def gather(self, run: FinishedRun) -> DataFacts:
        shape = run.judged.attempt.spec.run.shape
        return DataFacts(run.evidence.require_ranks(), shape, self.plan.recipe.training.shared_batches)

    def coverage(self, facts: DataFacts) -> Coverage:
        return Coverage.of_ranks(len(facts.ranks), facts.ranks)

    def decide(self, facts: DataFacts) -> CheckResult:
        first = facts.ranks[0]
        if finding := _workers_repeat(facts.ranks) or _loader_restarts(first):
            return finding
        if facts.length < _FEWEST_BATCHES:
            return not_measured(
                "Fewer than two batches were seen on some rank, from a DataLoader or going into a module."
            )
        if finding := _ranks_repeat(facts) or _batches_unused(first) or _epochs_repeat(first):
            return finding
        batches = counted(facts.length, "batch")
        if len(facts.readers) == 1:
            return passed(f"The first {batches} vary, and no loader worker repeats another's.")
        return passed(
            f"The {len(facts.readers)} data-parallel groups read different data in their first {batches}."
        )


def _grouped(batches: Iterable[Batch], key: Callable[[Batch], int]) -> list[list[Batch]]:
    groups = defaultdict(list)
    for batch in batches:
        groups[key(batch)].append(batch)
    return list(groups.values())


def _steps_spanned(batches: list[Batch]) -> int:
    return len({batch.backwards for batch in batches})


def _training_loaders(rank: Process) -> list[list[Epoch]]:
    """Return the epochs of each training loader: one with backward passes between its batches."""
    by_loader = _grouped(rank.all(Batch), lambda batch: batch.loader)
    loaders = [_grouped(batches, lambda batch: batch.epoch) for batches in by_loader]
    return [epochs for epochs in loaders if any(_steps_spanned(epoch) > 1 for epoch in epochs)]


def _batches_from_loaders(rank: Process) -> Stream:
    digests = [[batch.digest for epoch in epochs for batch in epoch] for epochs in _training_loaders(rank)]
    return list(zip(*digests, strict=False))


def _model_inputs(rank: Process) -> Stream:
    """Return what went into the model in each recorded pass."""
    return [tuple(digest for digest, _ in each.inputs) for each in rank.all(Backward) if each.inputs]


def _ranks_repeat(facts: DataFacts) -> CheckResult | None:
    commonest, alike = max(facts.readers.items(), key=lambda pair: len(pair[1]))
    shape = facts.shape
    if len(set(commonest)) == 1:
        return noted(
            "Every step has the same batch, as with a dataset of one batch or a benchmark's made-up data."
        )
    # The ranks that split one model or one sequence read the same batches.
    if len(alike) > shape.gpus // shape.dp:
        if facts.shared_batches:
            return passed(f"{len(alike)} ranks share their batches, as the recipe says that they do.")
        return _same_batches(alike, facts)
    if shape.dp < shape.gpus or facts.shared_batches or len(facts.ranks) == 1:
        return None
    if any(len(set(stream[:_DISTINCT_BATCHES])) < _DISTINCT_BATCHES for stream in facts.streams[:2]):
        return None
    return _shifted_streams(facts) or _same_first_batch(facts)


def _same_batches(alike: list[Process], facts: DataFacts) -> CheckResult:
    """Decide whether ranks that load the same batches do the same work twice."""
    one, other, shape = alike[0], alike[-1], facts.shape
    detail = f"Ranks {one.rank} and {other.rank} read the same first {counted(facts.length, 'batch')}"
    detail += f", as do {len(alike) - 2} more." if len(alike) > 2 else "."
    split_is_declared = shape.dp < shape.gpus
    splits_sequence = "communicates" in one.traits and not split_is_declared
    splits_model = shape.tp * shape.pp == 1 and _initial_weights_differ(one, other)
    if splits_sequence or splits_model:
        advice = "if so, give `tp` or `cp` in the recipe"
        return noted(f"{detail} They seem to split the model or the sequence; {advice}.")
    if not (len(set(one.losses)) > 1 and one.has_losses_of(other)):
        if one.samples_actions:
            return noted(f"{detail} They sample their own actions, as a policy does from shared prompts.")
        if not (split_is_declared or _differ_by_noise_alone(one, other)):
            return noted(f"{detail} Their losses differ, so each may take its own part of a batch.")
    hint = "Does the sampler know the rank, or the seed differ by rank?"
    return failed("duplicate_data", f"{detail} {hint}", other)


def _initial_weights_differ(one: Process, other: Process) -> bool:
    """Compare the model's tensors that are not declared as shards."""
    mine, theirs = (rank.by_name(rank.initial_weights.sums) for rank in (one, other))
    whole = [name for name, tensor in one.tensor_info.items() if tensor.root is not None and not tensor.shard]
    return any(mine.get(name) != theirs.get(name) for name in whole)


def _differ_by_noise_alone(one: Process, other: Process) -> bool:
    """Tell whether two ranks feed the same data to their models, and draw dropout or diffusion noise."""
    if "random" not in one.traits:
        return False
    mine, theirs = ([each.inputs for each in rank.all(Backward)] for rank in (one, other))
    in_every_pass = set.intersection(*map(set, mine)) if mine else set()  # such as a mask or positions
    if all((set(a) & set(b)) - in_every_pass for a, b in zip(mine, theirs, strict=False)):
        return True
    batch_sizes = {batch.size for batch in one.all(Batch)}
    feeds_whole_batches = all(inputs and inputs[0][1] in batch_sizes for inputs in mine)
    return feeds_whole_batches and "profiled" in one.traits


def _shifted_streams(facts: DataFacts) -> CheckResult | None:
    """Find a second rank that reads the first one's batches, a little earlier or later."""
    one, other = facts.ranks[:2]
    streams = [stream[:_COMPARED_BATCHES] for stream in facts.streams[:2]]
    for lag in _LAGS:
        if any(ahead[lag:] == behind[: len(ahead) - lag] for ahead, behind in permutations(streams)):
            detail = f"Ranks {one.rank} and {other.rank} read the same batches, {counted(lag, 'step')} apart."
            hint = "Does each rank skip the batches of all the others at every step?"
            return failed("duplicate_data", f"{detail} {hint}", other)
    return None


def _same_first_batch(facts: DataFacts) -> CheckResult | None:
    one, other = facts.ranks[:2]
    if facts.streams[0][0] != facts.streams[1][0]:
        return None
    detail = f"Ranks {one.rank} and {other.rank} begin with the same batch"
    # An evaluation on the first rank alone draws from the stream too, and puts the ranks out of step.
    evaluated = {digest for each in one.all(Backward) for digest in each.evaluated}
    first_inputs = [inputs[0] for inputs in _model_inputs(other)]
    if evaluated & (set(first_inputs[1:]) - set(first_inputs[:1])):
        detail += f", and rank {other.rank} then trains on what rank {one.rank} has drawn to evaluate."
        return failed("duplicate_data", f"{detail} Does the seed differ by rank?", other)
    return noted(f"{detail}, and then differ. Unless it is for warming up, does the seed differ by rank?")


def _workers_repeat(ranks: list[Process]) -> CheckResult | None:
    for rank in ranks:
        for epoch, *_ in _training_loaders(rank):
            if not _each_worker_gives_each_batch(epoch):
                continue
            workers = epoch[0].workers
            detail = f"Each batch comes {workers} times in a row, once from each of the loader's workers."
            is_map_style = epoch[0].length is not None
            if rank.samples_actions and is_map_style:
                return noted(f"{detail} A policy may mean to use its prompts again.")
            return failed(
                "duplicate_data", f"{detail} Does the dataset split itself, or seed itself, by worker?"
            )
    return None


def _each_worker_gives_each_batch(epoch: Epoch) -> bool:
    workers = epoch[0].workers
    *repeats, last = (len(list(same)) for _, same in groupby(batch.digest for batch in epoch))
    return workers > 1 and set(repeats) == {workers} and last <= workers


def _loader_restarts(rank: Process) -> CheckResult | None:
    """Find a loader that is started again for each step, and so gives only its first batch."""
    for batches in _grouped(rank.all(Batch), lambda batch: batch.loader):
        only_the_first = {(batch.position, batch.digest) for batch in batches} == {(0, batches[0].digest)}
        at_each_step = _steps_spanned(batches) >= _FEWEST_REPEATED_STEPS
        length = batches[0].length or 0
        if only_the_first and at_each_step and length > 1 and len(set(_model_inputs(rank))) == 1:
            detail = f"Every step trains on the first of the loader's {length} batches."
            return failed("duplicate_data", f"{detail} Is its iterator made anew for each step?")
    return None


def _batches_unused(rank: Process) -> CheckResult | None:
    fed = _model_inputs(rank)
    if len(fed) >= _FEWEST_REPEATED_STEPS and len(set(fed)) == 1:
        return noted("The loader's batches vary, but not what was seen to enter the model. Is each one used?")
    return None


def _epochs_repeat(rank: Process) -> CheckResult | None:
    for epochs in _training_loaders(rank):
        openings = [(epoch[0].digest, epoch[1].digest) for epoch in epochs if len(epoch) > 1]
        if len(openings) > 1 and openings[0] == openings[1]:
            return noted("Each epoch begins with the same batches. Is the sampler's set_epoch() called?")
    return None
