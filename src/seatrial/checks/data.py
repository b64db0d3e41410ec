"""The `data` check: data-parallel ranks, and a rank's loader workers, read different samples."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, permutations

from seatrial.checks import sample_indices
from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage
from seatrial.checks.outcomes import failed, not_measured, noted, passed
from seatrial.checks.streams import Epoch, Loader, Streams, grouped, model_inputs, passes_spanned, sharing
from seatrial.plan.shapes import Shape
from seatrial.probe.schema import Backward, Batch, Draws, RandomEvaluation
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted, some

_FEWEST_REPEATED_STEPS = 4
"""The same data at this many steps in a row cannot be chance."""
_DISTINCT_BATCHES = 5
"""Shifted streams are sought only if this many first batches all differ: a tiny dataset matches itself."""
_COMPARED_BATCHES = 8
_LAGS = (1, 2)
"""The steps by which one rank's stream is shifted to compare it with another's."""
_WORST_FIRST = ("fail", "not_measured", "note", "pass")
_UNDECLARED_SPLIT = "They seem to split the model or the sequence; if so, give `tp` or `cp` in the recipe."
_SHARED_PROMPTS = "They sample their own actions, as a policy does from shared prompts."


@dataclass(frozen=True)
class DataFacts:
    ranks: list[Process]
    shape: Shape
    shared_batches: bool = False
    """The recipe's `training.shared_batches`."""

    @cached_property
    def streams(self) -> Streams:
        return Streams(self.ranks, self.shape.dp)

    @cached_property
    def readers(self) -> list[Process]:
        """The ranks whose batches were seen."""
        return list(self.streams.of_contents)

    @cached_property
    def length(self) -> int:
        """The number of batches that was seen on each of them."""
        return min(map(len, self.streams.of_contents.values()), default=0)

    def too_many_alike(self, groups: list[list[Process]]) -> list[Process] | None:
        """Return ranks with the same batches, unless they may all be splitting one model or one sequence."""
        if not groups or len(groups[0]) == 1:
            return None
        are_too_many = len(groups[0]) > self.shape.gpus // self.shape.dp
        return groups[0] if are_too_many or len(groups) < self.shape.dp <= sum(map(len, groups)) else None


class DataCheck(Check[DataFacts]):
    name = "data"

    def gather(self, run: FinishedRun) -> DataFacts:
        shape, ranks = run.judged.attempt.spec.run.shape, run.evidence.require_listener("loaders")
        return DataFacts(ranks, shape, self.plan.recipe.training.shared_batches)

    def coverage(self, facts: DataFacts) -> Coverage:
        return Coverage.of_ranks(len(facts.ranks), facts.ranks)

    def decide(self, facts: DataFacts) -> CheckResult:
        findings = [
            _workers_repeat(facts),
            _workers_share_generators(facts),
            _loader_restarts(facts.ranks[0]),
        ]
        if len(facts.readers) < min(facts.shape.dp, len(facts.ranks)):
            unseen = (
                "Fewer than two batches were seen on some rank, from a DataLoader or going into a module."
            )
            findings.append(not_measured(unseen))
        else:
            findings += [
                _ranks_repeat(facts) or _ranks_repeat_indices(facts),
                None if facts.shared_batches else sample_indices.overlap(facts.streams),
                _batches_unused(facts.readers[0]),
                _epochs_repeat(facts.streams.loaders.get(facts.readers[0], [])),
                _evaluation_is_random(facts.ranks),
            ]
        worst = min(filter(None, findings), key=lambda each: _WORST_FIRST.index(each.status), default=None)
        return worst or passed(_what_was_seen(facts))


def _what_was_seen(facts: DataFacts) -> str:
    batches, groups = counted(facts.length, "batch"), facts.shape.dp
    seen = f"The first {batches} vary."
    if groups > 1:
        seen = f"The {groups} data-parallel groups read different data in their first {batches}."
    loaders = [loader for each in facts.streams.loaders.values() for loader in each]
    if any(loader.generators for loader in loaders):
        return f"{seen} No loader worker repeats another's batches or random numbers."
    if any(loader.first_batch.workers > 1 for loader in loaders):
        return f"{seen} No loader worker repeats another's batches."
    return seen


def _ranks_repeat(facts: DataFacts) -> CheckResult | None:
    streams, shape = facts.streams.of_contents, facts.shape
    groups = sharing(streams)
    if len(set(streams[groups[0][0]][: facts.length])) == 1:
        return noted(
            "Every step has the same batch, as with a dataset of one batch or a benchmark's made-up data."
        )
    if alike := facts.too_many_alike(groups):
        if facts.shared_batches:
            return passed(f"{len(alike)} ranks share their batches, as the recipe says that they do.")
        return _same_batches(alike, facts)
    if shape.dp < shape.gpus or facts.shared_batches or len(streams) == 1:
        return None
    if any(len(set(streams[rank][:_DISTINCT_BATCHES])) < _DISTINCT_BATCHES for rank in facts.readers[:2]):
        return None
    return _shifted_streams(facts) or _same_first_batch(facts)


def _same_batches(alike: list[Process], facts: DataFacts) -> CheckResult:
    """Decide whether ranks that load the same batches do the same work twice."""
    one, other = alike[0], alike[-1]
    detail = f"Ranks {one.rank} and {other.rank} read the same first {counted(facts.length, 'batch')}"
    detail += f", as do {len(alike) - 2} more." if len(alike) > 2 else "."
    if _seem_to_split_the_work(one, other, facts.shape):
        return noted(f"{detail} {_UNDECLARED_SPLIT}")
    if not (len(set(one.losses)) > 1 and one.has_losses_of(other)):
        if one.samples_actions:
            return noted(f"{detail} {_SHARED_PROMPTS}")
        if not (facts.shape.dp < facts.shape.gpus or _differ_by_noise_alone(one, other)):
            return noted(f"{detail} Their losses differ, so each may take its own part of a batch.")
    hint = "Does the sampler know the rank, or the seed differ by rank?"
    return failed("duplicate_data", f"{detail} {hint}", other)


def _ranks_repeat_indices(facts: DataFacts) -> CheckResult | None:
    """Find ranks that load the same samples, which only their augmentation makes differ."""
    alike = facts.too_many_alike(sharing(facts.streams.of_indices))
    if not alike or facts.shared_batches:
        return None
    one, other = alike[0], alike[-1]
    pairs = list(zip(facts.streams.loaders[one], facts.streams.loaders[other], strict=False))
    if not all(sample_indices.hold_the_same(*pair) for pair in pairs):
        return None
    detail = f"Ranks {one.rank} and {other.rank} draw the same indices from the same dataset"
    if not all(sample_indices.samples_agree(*pair) for pair in pairs):
        return noted(f"{detail}, and get other values. That is right only if the dataset ignores the index.")
    detail += ", and only augment the samples differently."
    if _seem_to_split_the_work(one, other, facts.shape):
        return noted(f"{detail} {_UNDECLARED_SPLIT}")
    if one.samples_actions:
        return noted(f"{detail} {_SHARED_PROMPTS}")
    if _feeds_parts_of_batches(one):
        return noted(f"{detail} Each may take its own part of a batch.")
    return failed("duplicate_data", f"{detail} Does the sampler know the rank?", other)


def _seem_to_split_the_work(one: Process, other: Process, shape: Shape) -> bool:
    splits_sequence = "communicates" in one.traits and shape.dp == shape.gpus
    return splits_sequence or (shape.tp * shape.pp == 1 and _initial_weights_differ(one, other))


def _feeds_parts_of_batches(rank: Process) -> bool:
    rows = [each.inputs[0][1] for each in rank.all(Backward) if each.inputs]
    passes = rank.backwards / max(rank.updates, 1)
    loaded = [record.samples for record in rank.all(Draws)[1:] if record.samples]
    return bool(rows and loaded) and max(rows) * passes < min(loaded)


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
    one, other = facts.readers[:2]
    streams = [facts.streams.of_contents[rank][:_COMPARED_BATCHES] for rank in (one, other)]
    for lag in _LAGS:
        if any(ahead[lag:] == behind[: len(ahead) - lag] for ahead, behind in permutations(streams)):
            detail = f"Ranks {one.rank} and {other.rank} read the same batches, {counted(lag, 'step')} apart."
            hint = "Does each rank skip the batches of all the others at every step?"
            return failed("duplicate_data", f"{detail} {hint}", other)
    return None


def _same_first_batch(facts: DataFacts) -> CheckResult | None:
    one, other = facts.readers[:2]
    if facts.streams.of_contents[one][0] != facts.streams.of_contents[other][0]:
        return None
    detail = f"Ranks {one.rank} and {other.rank} begin with the same batch"
    # An evaluation on the first rank alone draws from the stream too, and puts the ranks out of step.
    evaluated = {digest for each in one.all(Backward) for digest in each.evaluated}
    first_inputs = [inputs[0] for inputs in model_inputs(other)]
    if evaluated & (set(first_inputs[1:]) - set(first_inputs[:1])):
        detail += f", and rank {other.rank} then trains on what rank {one.rank} has drawn to evaluate."
        return failed("duplicate_data", f"{detail} Does the seed differ by rank?", other)
    return noted(f"{detail}, and then differ. Unless it is for warming up, does the seed differ by rank?")


def _workers_repeat(facts: DataFacts) -> CheckResult | None:
    for rank, loaders in facts.streams.loaders.items():
        for loader in loaders:
            if not _each_worker_gives_each_batch(loader.epochs[0]):
                continue
            workers = loader.first_batch.workers
            detail = f"Each batch comes {workers} times in a row, once from each of the loader's workers."
            is_map_style = loader.first_batch.length is not None
            if rank.samples_actions and is_map_style:
                return noted(f"{detail} A policy may mean to use its prompts again.")
            return failed(
                "duplicate_data", f"{detail} Does the dataset split itself, or seed itself, by worker?"
            )
    return None


def _each_worker_gives_each_batch(epoch: Epoch) -> bool:
    workers = epoch.batches[0].workers
    *repeats, last = (len(list(same)) for _, same in groupby(batch.digest for batch in epoch.batches))
    return workers > 1 and set(repeats) == {workers} and last <= workers


def _workers_share_generators(facts: DataFacts) -> CheckResult | None:
    for rank, loaders in facts.streams.loaders.items():
        for loader in loaders:
            if not (loader.generators and loader.generators.shared):
                continue
            detail = (
                f"The loader's workers draw the same random numbers from {some(loader.generators.shared)}."
            )
            if loader.first_batch.length is None:
                return noted(
                    f"{detail} That is right for a shuffle that they then split, but not to augment."
                )
            return failed("duplicate_data", f"{detail} Is it seeded once, and not for each worker?", rank)
    return None


def _loader_restarts(rank: Process) -> CheckResult | None:
    """Find a loader that is started again for each step, and so gives only its first batch."""
    for batches in grouped(rank.all(Batch), lambda batch: batch.loader):
        only_the_first = {(batch.position, batch.digest) for batch in batches} == {(0, batches[0].digest)}
        at_each_step = passes_spanned(batches) >= _FEWEST_REPEATED_STEPS
        length = batches[0].length or 0
        if only_the_first and at_each_step and length > 1 and len(set(model_inputs(rank))) == 1:
            detail = f"Every step trains on the first of the loader's {length} batches."
            return failed("duplicate_data", f"{detail} Is its iterator made anew for each step?")
    return None


def _batches_unused(rank: Process) -> CheckResult | None:
    fed = model_inputs(rank)
    if len(fed) >= _FEWEST_REPEATED_STEPS and len(set(fed)) == 1:
        return noted("The loader's batches vary, but not what was seen to enter the model. Is each one used?")
    return None


def _epochs_repeat(loaders: list[Loader]) -> CheckResult | None:
    for loader in loaders:
        openings = [[batch.digest for batch in epoch.batches[:2]] for epoch in loader.epochs]
        openings = [digests for digests in openings if len(digests) == 2]
        if len(openings) > 1 and openings[0] == openings[1]:
            return noted("Each epoch begins with the same batches. Is the sampler's set_epoch() called?")
    return None


def _evaluation_is_random(ranks: list[Process]) -> CheckResult | None:
    for rank in ranks:
        if (record := rank.first(RandomEvaluation)) and not rank.samples_actions:
            return noted(
                f"In evaluation mode, {record.module} draws random numbers, so a score does not repeat. "
                "Is its dropout left on?"
            )
    return None
