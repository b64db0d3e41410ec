"""The `checkpoint` check: the newest checkpoint holds the trained weights, whole and finite."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import LEAST_COVERAGE, trained_tensors
from seatrial.checks.evidence import NoEvidenceError
from seatrial.checks.outcomes import failed, name_tensors, not_measured, noted, passed
from seatrial.probe.ends_schema import END
from seatrial.probe.schema import ModelEnds, Save
from seatrial.runs.checkpoint_contents import Contents
from seatrial.runs.checkpoints import names_its_step
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

if TYPE_CHECKING:
    from seatrial.checks.live_tensors import LiveTensor

_FEWEST_BYTES_PER_PARAMETER = 2
"""No trainer saves its weights in less than 16 bits."""
_STALE_SHARE = 0.5
"""A checkpoint is stale if it has more than this share of the trained tensors only as they started."""


@dataclass(frozen=True)
class CheckpointFacts:
    contents: Contents | None = None
    """None if the supervisor's record already decides."""
    damage: str | None = None
    """What the supervisor found wrong with a checkpoint that the trainer had finished with."""
    only_from_step_0: str | None = None
    """The checkpoint's name, if none was saved after training began."""
    ranks: list[Process] = field(default_factory=list)
    may_be_split_by_hand: bool = False
    """Whether the shape, or a collective in the forward pass, shows that the model is split."""
    was_stopped: bool = False
    """Whether we stopped the trainer, which may then have been saving."""


class CheckpointCheck(Check[CheckpointFacts]):
    name = "checkpoint"

    def gather(self, run: FinishedRun) -> CheckpointFacts:
        record = run.judged.attempt.record()
        if record.damaged:
            return CheckpointFacts(damage=record.damaged)
        saved = record.checkpoints
        if saved and all(each.step == 0 and names_its_step(each.path) for each in saved):
            return CheckpointFacts(only_from_step_0=saved[-1].path)
        contents = run.evidence.checkpoint
        if contents.damage:
            return CheckpointFacts(contents)
        earlier = run.evidence.findings.measurements.get(self.name)
        if contents.outlines is None and earlier and earlier.result.cause == "no_checkpoint":
            raise NoEvidenceError(f"Its tensors' values were not kept. {run.evidence.how_to_measure}")
        ranks, shape = run.evidence.ranks, run.state.run.shape
        splits_the_model = max(shape.tp, shape.pp, shape.ep, shape.fsdp) > 1
        return CheckpointFacts(
            contents,
            ranks=ranks,
            may_be_split_by_hand=splits_the_model or any("communicates" in rank.traits for rank in ranks),
            was_stopped=record.stop_reason is not None,
        )

    def decide(self, facts: CheckpointFacts) -> CheckResult:
        if facts.only_from_step_0:
            detail = f"The only checkpoint, {facts.only_from_step_0}, is from before the first step."
            return failed("no_checkpoint", detail)
        if (contents := facts.contents) is None:
            return failed("checkpoint_corrupt", f"A checkpoint is damaged: {facts.damage}")
        if contents.damage:
            return failed("checkpoint_corrupt", f"The checkpoint is damaged: {contents.damage}")
        name = contents.paths[-1]
        if _weights_are_unread(contents, facts.ranks):
            return not_measured(f"{name} is complete, but in a format whose values Seatrial cannot read.")
        if not contents.tensors:
            return failed("checkpoint_corrupt", f"The checkpoint {name} holds no weights.")
        size = f"{contents.bytes_stored / 1e6:,.1f} MB"
        detail = f"{name} holds {counted(contents.tensors, 'tensor')} ({size}), with no NaN"
        if contents.bytes_read < contents.bytes_stored:
            detail += f", from a sample of {contents.bytes_read / 1e6:,.0f} MB"
        result = passed(f"{detail}.")
        if contents.outlines and any(len(rank.all(ModelEnds)) > 1 for rank in facts.ranks):
            result = _against_live_tensors(facts, contents, result.detail)
        if contents.nan_in_padding and result.status != "fail":
            return noted(f"{result.detail} {contents.nan_in_padding} has NaN where unset padding may lie.")
        return result


def _weights_are_unread(contents: Contents, ranks: list[Process]) -> bool:
    """Tell whether a file of an unknown format must hold weights, since the others are too small to."""
    if not contents.tensors:
        return bool(contents.unread_files) or not contents.tensor_files
    tensors = ranks[0].tensor_info.values() if ranks else []
    parameters = sum(tensor.size for tensor in tensors if tensor.root == 0 and not tensor.frozen)
    return (
        bool(contents.unread_files)
        and contents.bytes_stored < LEAST_COVERAGE * _FEWEST_BYTES_PER_PARAMETER * parameters
    )


def _against_live_tensors(facts: CheckpointFacts, contents: Contents, detail: str) -> CheckResult:
    """`detail` says what the checkpoint holds."""
    from seatrial.checks.live_tensors import live_tensors  # these need numpy
    from seatrial.checks.saved_tensors import SavedTensors

    tensors = live_tensors(facts.ranks, facts.may_be_split_by_hand)
    tensors = [tensor for tensor in tensors if tensor.pieces[0].size >= END]  # fewer values match by chance
    assert contents.outlines
    outlines, name = contents.outlines, contents.paths[-1]
    saved = SavedTensors(outlines)
    trained = _trained(tensors, facts.ranks)
    is_stale = [found for found in map(saved.has_only_the_start_of, trained) if found is not None]
    if sum(is_stale) > _STALE_SHARE * len(is_stale):
        detail = f"{name} holds the weights from before the first step, not the trained ones."
        return failed("no_checkpoint", f"{detail} Is a stale copy of the model saved?")
    is_all_there = not (contents.unread_files or _may_have_been_saving(facts))
    if parts := list(saved.saved_in_part(tensors)):
        first, stored = parts[0], dict.fromkeys(part.stored.name for part in parts)
        rest = "zeros in place of the rest" if first.is_zero_elsewhere else "the rest is not there"
        what = f"rank {first.rank}'s part" if len(first.live.pieces) > 1 else "the beginning"
        found = f"{first.stored.file} holds only {what} of {name_tensors(stored)}, and {rest}."
        if first.is_zero_elsewhere or (is_all_there and first.stored.family not in outlines.cut_families):
            return failed("checkpoint_corrupt", f"{found} Are the shards gathered, or saved by every rank?")
        return noted(f"{detail} {found} The other parts may have been unread, or not yet written.")
    missing = [tensor for tensor in trained if not saved.holds(tensor)]
    total = counted(len(trained), "trained tensor")
    detail += f" {len(trained) - len(missing):,} of {total} were recognised in it."
    stored_values = sum(each.size for each in outlines.own)
    is_too_small = stored_values < LEAST_COVERAGE * sum(tensor.size for tensor in trained)
    if missing and is_too_small and is_all_there and not outlines.cut_families:
        return noted(f"{detail} It is too small to hold {name_tensors(each.name for each in missing)} too.")
    return passed(detail)


def _trained(tensors: list["LiveTensor"], ranks: list[Process]) -> list["LiveTensor"]:
    """Return the trained tensors that can be recognised, which a norm's weight that has not moved cannot."""
    from seatrial.checks.live_tensors import is_constant

    names = trained_tensors(ranks)
    # An optimizer may hold only partitions, which have other names than the model's tensors.
    trained = [each for each in tensors if each.name in names] or [
        each for each in tensors if not each.is_frozen
    ]
    return [each for each in trained if not is_constant(each.pieces[0].saved).all()]


def _may_have_been_saving(facts: CheckpointFacts) -> bool:
    """Tell whether our stop may have come before some rank had begun its file."""
    last_save = max((save.updates for rank in facts.ranks for save in rank.all(Save)), default=0)
    return facts.was_stopped and any(rank.updates <= last_save for rank in facts.ranks)
