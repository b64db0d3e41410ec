"""The `settings` check: the batch, the dtypes and the learning rates are those that were asked for."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from seatrial.checks import rates
from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError
from seatrial.checks.outcomes import failed, noted, passed
from seatrial.checks.precision import EPSILON
from seatrial.checks.streams import Loader, Streams, sharing
from seatrial.plan.command import Derived, run_context
from seatrial.plan.templates import render_number, render_table
from seatrial.probe.schema import Backward, Dtype
from seatrial.runs.probe import Process
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_USUAL_SHARE = 0.6
"""Of the updates. So many must have one number of samples; an epoch's last batch may be short."""
_FEWEST_UPDATES = 2
_SHORT_NAMES = {
    "fp32": "float32",
    "float": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "half": "float16",
}
_USES = {
    "weights": "weights",
    "compute": "matrix products",
    "reduction": "gradients at the optimizer",
    "export": "saved weights",
}


class BatchSize(NamedTuple):
    """The samples in an update, over all ranks of one run."""

    gpus: int
    declared: float | None
    seen: list[int]
    """The likeliest count, if any, and others that are as right if ranks or loaders share samples."""

    @property
    def holds(self) -> bool:
        return any(math.isclose(count, self.declared or 0) for count in self.seen)

    @property
    def is_broken(self) -> bool:
        return bool(self.declared and self.seen) and not self.holds


@dataclass(frozen=True)
class SettingsFacts:
    ranks: list[Process]
    batch: BatchSize
    other_batches: list[BatchSize] = field(default_factory=list)
    """At the experiment's other shapes. They are read only if this one's is not as declared."""
    declared_dtypes: dict[str, str] = field(default_factory=dict)
    exported: str | None = None
    """The commonest dtype of the weights in the checkpoint."""
    extends_a_run: bool = False

    @property
    def dtypes(self) -> dict[str, str]:
        """By use, those that were seen."""
        sizes: Counter[str] = Counter()
        for tensor in self.ranks[0].tensor_info.values():
            if tensor.root is not None and not tensor.frozen:
                sizes[tensor.dtype] += tensor.size
        seen = {"weights": max(sizes, key=sizes.__getitem__, default=None), "export": self.exported}
        seen |= {
            each.of: each.dtype for rank in reversed(self.ranks) for each in rank.all(Dtype) if each.dtype
        }
        # One rank reduces nothing, and under autocast its gradients are as narrow as its products.
        uses = [use for use in _USES if use != "reduction" or len(self.ranks) > 1]
        return {use: dtype for use in uses if (dtype := seen.get(use))}


class SettingsCheck(Check[SettingsFacts]):
    name = "settings"

    def depends_on(self, run: FinishedRun) -> list[str]:
        states = [run.state, *self._other_shapes(run.state)]
        attempts = [state.attempts[-1].spec.token for state in states[1:]]
        return [
            *attempts,
            repr([*map(self._declared_samples, states)]),
            repr(self._declared_dtypes(run.state)),
        ]

    def gather(self, run: FinishedRun) -> SettingsFacts:
        run.evidence.require_listener("loaders")
        ranks, exported = run.evidence.require_listener("settings"), None
        if not any(rank.all(Dtype) for rank in ranks):
            raise NoEvidenceError(
                f"The run is from before the probe recorded its settings. {run.evidence.how_to_measure}"
            )
        with suppress(NoEvidenceError):
            exported = next(iter(run.evidence.checkpoint.weight_dtypes), None)
        batch = self._batch_size(run.state, ranks)
        others = self._other_shapes(run.state) if batch.is_broken else []
        return SettingsFacts(
            ranks=ranks,
            batch=batch,
            other_batches=[
                self._batch_size(each, AttemptEvidence(each.attempts[-1]).ranks) for each in others
            ],
            declared_dtypes=self._declared_dtypes(run.state),
            exported=exported,
            extends_a_run=run.judged.attempt.spec.resume is not None,
        )

    def decide(self, facts: SettingsFacts) -> CheckResult:
        first = facts.ranks[0]
        found = (
            rates.collapse(first, facts.extends_a_run),
            _other_batch(facts),
            _other_dtypes(facts),
            rates.lost_ratio(first),
        )
        findings = [finding for finding in found if finding]
        if failure := next((finding for finding in findings if finding.status == "fail"), None):
            return failure
        if findings:
            return noted(" ".join([*(finding.detail for finding in findings), *rates.table(first)]))
        return passed(
            " ".join([*_batch_in_words(facts.batch), *_dtypes_in_words(facts), *rates.table(first)])
        )

    def _other_shapes(self, state: RunState) -> list[RunState]:
        alike = (each for each in self.planned.values() if each.run.experiment == state.run.experiment)
        return [each for each in alike if each.logs_passed and each.run != state.run]

    def _context(self, state: RunState) -> dict[str, object]:
        return run_context(self.plan, state.run, Derived.for_display(self.plan, state.run))

    def _declared_samples(self, state: RunState) -> float | None:
        """Return what the recipe says, or else what the trainer logs."""
        template = self.plan.recipe.experiments[state.run.experiment].samples_per_step
        declared = render_number(template, self._context(state)) if template else None
        return declared or (state.judgement.samples_per_step if state.judgement else None)

    def _declared_dtypes(self, state: RunState) -> dict[str, str]:
        templates = {str(use): text for use, text in self.plan.recipe.training.dtypes.items()}
        given = render_table(templates, self._context(state)) if templates else {}
        names = {use: text.strip().lower().removeprefix("torch.") for use, text in given.items()}
        return {use: _SHORT_NAMES.get(name, name) for use, name in names.items() if name}

    def _batch_size(self, state: RunState, ranks: list[Process]) -> BatchSize:
        shape = state.run.shape
        seen = samples_in_an_update(Streams(ranks, shape.dp)) if len(ranks) == shape.gpus else []
        # A logged step may be several updates, as a rollout is.
        steps = state.judgement.new_iters if state.judgement else 0
        if seen and 0 < steps < ranks[0].updates and ranks[0].updates % steps == 0:
            seen += [count * (ranks[0].updates // steps) for count in seen]
        return BatchSize(shape.gpus, self._declared_samples(state), seen)


def _usual_samples(loader: Loader) -> int | None:
    """Leave out the first update, for which a loader may have been read ahead."""
    by_update: Counter[int] = Counter()
    for record in loader.draws:
        # A sampler may give one batch again for each pass that trains on a part of it.
        is_one_batch = len({tuple(batch) for batch in record.indices}) == 1
        by_update[record.updates] += (record.samples or 0) // (len(record.indices) if is_one_batch else 1)
    counts = [by_update[updates] for updates in range(1, max(by_update, default=0) + 1)]
    if len(counts) < _FEWEST_UPDATES:
        return None
    usual, times = Counter(counts).most_common(1)[0]
    return usual if usual and times >= _USUAL_SHARE * len(counts) else None


def samples_in_an_update(streams: Streams) -> list[int]:
    """Return `BatchSize.seen`. It is empty where the count varies, as with a budget of tokens or a ramp."""
    if not streams.loaders:
        passes = [each for each in streams.ranks[0].all(Backward) if each.updates == 0 and each.inputs]
        is_whole = len(streams.ranks) == streams.groups and streams.ranks[0].updates > 0
        return [sum(each.inputs[0][1] for each in passes) * streams.groups] if passes and is_whole else []
    counts = [_usual_samples(loader) for loader in next(iter(streams.loaders.values()))]
    if not all(counts):
        return []
    groups = min(streams.groups, len(streams.loaders))
    distinct = min(groups, len(sharing(streams.of_contents))) or groups
    of_one_rank = [sum(filter(None, counts)), *filter(None, counts)]
    return list(dict.fromkeys(count * factor for factor in (distinct, groups) for count in of_one_rank))


def _other_batch(facts: SettingsFacts) -> CheckResult | None:
    batch = facts.batch
    if not batch.is_broken:
        return None
    detail = (
        f"An update has {counted(batch.seen[0], 'sample')}, where {batch.declared:g} a step are declared."
    )
    if right := next((each for each in facts.other_batches if each.holds), None):
        hint = "Does the batch size, or the accumulation, allow for all data-parallel ranks?"
        return failed(
            "batch_mismatch", f"{detail} On {counted(right.gpus, 'GPU')} the declared number holds. {hint}"
        )
    return noted(f"{detail} Unless a step is several updates, throughput is reckoned from the wrong number.")


def _other_dtypes(facts: SettingsFacts) -> CheckResult | None:
    wrong = [
        f"The {_USES[use]} are in {seen}, where {declared} is asked for."
        for use, seen in facts.dtypes.items()
        if (declared := facts.declared_dtypes.get(use, seen)) != seen
        # Any arithmetic after a narrow reduction fills the low bits again.
        and (use != "reduction" or EPSILON.get(seen, 0) > EPSILON.get(declared, 0))
    ]
    return noted(" ".join(wrong)) if wrong else None


def _batch_in_words(batch: BatchSize) -> list[str]:
    if batch.holds:
        return [f"A step has the declared {batch.declared:g} samples."]
    if batch.seen:
        return [f"An update has {counted(batch.seen[0], 'sample')}."]
    return ["No fixed number of samples in an update was seen."]


def _dtypes_in_words(facts: SettingsFacts) -> list[str]:
    dtypes = facts.dtypes
    seen = [f"{_USES[use]} {dtype}" for use, dtype in dtypes.items()]
    unseen = [f"{_USES[use]} not seen" for use in facts.declared_dtypes if use not in dtypes]
    return [f"Dtypes: {', '.join(seen + unseen)}."] if seen else []
