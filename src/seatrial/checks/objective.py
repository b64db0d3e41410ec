"""The `objective` check: the loss leaves out what the batch's masks exclude, and weighs the rest steadily."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from seatrial.checks import masks
from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.evidence import NoEvidenceError
from seatrial.checks.outcomes import not_applicable, noted, passed
from seatrial.probe.schema import Masks, PositionWeights, TrainedPositions
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_COMPARED_RANKS = 2
"""All ranks run the same code, so the masks of a few show what is done with them."""
_FEWEST_PASSES = 2
_ROUNDING = 0.02
"""The share by which weights, or their sums, may differ and count as equal. They may be in bfloat16."""


@dataclass(frozen=True)
class ObjectiveFacts:
    ranks: list[Process]

    @cached_property
    def outputs(self) -> list[masks.Output]:
        """The model's outputs that have a mask's positions. In a pipeline, only the last stage has any."""
        having = [
            rank
            for rank in self.ranks
            if any(each.outputs for each in rank.all(TrainedPositions)) and _has_mask(rank)
        ]
        return [output for rank in having[:_COMPARED_RANKS] for output in masks.outputs_of(rank)]

    @cached_property
    def weighing(self) -> list[Process]:
        """The ranks whose loss was seen to weigh positions through a mask."""
        return [rank for rank in self.ranks if any(each.weights for each in rank.all(TrainedPositions))]


class ObjectiveCheck(Check[ObjectiveFacts]):
    name = "objective"

    def gather(self, run: FinishedRun) -> ObjectiveFacts:
        ranks = run.evidence.require_listener("objective")
        if ranks[0].backwards and not any(rank.all(TrainedPositions) for rank in ranks):
            raise NoEvidenceError(
                f"The run is from before the probe watched the loss. {run.evidence.how_to_measure}"
            )
        return ObjectiveFacts(ranks)

    def decide(self, facts: ObjectiveFacts) -> CheckResult:
        in_masks = (output.ignored_mask or output.lost_last_target for output in facts.outputs)
        findings = [next(filter(None, in_masks), None), _divided_by_all(facts) or _sums_vary(facts.weighing)]
        if any(findings):
            return noted(" ".join(filter(None, findings)))
        followed = next(filter(None, (output.followed_mask for output in facts.outputs)), None)
        steady = (
            "The weights of the counted positions do not vary with the padding." if facts.weighing else None
        )
        if followed or steady:
            return passed(" ".join(filter(None, [followed, steady])))
        if any(map(_has_mask, facts.ranks)):
            return not_applicable("No output of the model was seen to have the positions of a batch's mask.")
        return not_applicable("Neither the first batches nor the loss have a mask.")


def _has_mask(rank: Process) -> bool:
    return any(batch.masks for batch in rank.all(Masks))


def _whole_updates(rank: Process) -> list[list[PositionWeights | None]]:
    """Return the weights of each pass, by update. The last update may have passes that were not watched."""
    by_update = defaultdict(list)
    for record in rank.all(TrainedPositions):
        by_update[record.updates].append(record.weights)
    return list(by_update.values())[:-1]


def _vary(values: list[float]) -> bool:
    return len(values) >= _FEWEST_PASSES and max(values) > (1 + _ROUNDING) * min(values)


def _is_power_of_two(value: float) -> bool:
    return math.isclose(value, 2 ** round(math.log2(value)), rel_tol=_ROUNDING)


def _divided_by_all(facts: ObjectiveFacts) -> str | None:
    """Find a masked loss that is averaged over all positions. A policy may mean to have a fixed divisor."""
    if not facts.weighing or facts.weighing[0].samples_actions:
        return None
    rank = facts.weighing[0]
    weights = [each.weights for each in rank.all(TrainedPositions) if each.weights]
    passes = round(rank.backwards / max(rank.updates, 1))
    shares = [each.counted / each.positions for each in weights]
    if not (_vary(shares) and all(_is_a_mean(each.weight * each.positions, passes) for each in weights)):
        return None
    return (
        "The masked loss is divided by all positions, excluded ones too, so the weights of those that count "
        f"add up to {min(shares):.0%} in one batch and {max(shares):.0%} in another. "
        "Is it meant to be divided by the mask's sum?"
    )


def _is_a_mean(total: float, passes: int) -> bool:
    """Tell whether weights add up to 1, in one pass or over all of an update's."""
    return any(math.isclose(each, 1, rel_tol=_ROUNDING) for each in (total, total * passes))


def _sums_vary(ranks: list[Process]) -> str | None:
    """Find updates whose weights add up differently, although each position's is not fixed either."""
    sums, weights = [], []
    for by_rank in zip(*map(_whole_updates, ranks), strict=False):
        passes = [each for update in by_rank for each in update]
        if all(passes):
            sums.append(sum(each.counted * each.weight for each in filter(None, passes)) / len(ranks))
            weights += [each.weight for each in filter(None, passes)]
    # Loss scaling multiplies by powers of two.
    if any(all(_is_power_of_two(each / values[0]) for each in values) for values in (sums, weights)):
        return None
    return (
        f"The weights of the counted positions add up to {1 - min(sums) / max(sums):.0%} less in one of "
        f"{counted(len(sums), 'update')} than in another. Does the loss's divisor count other positions?"
    )
