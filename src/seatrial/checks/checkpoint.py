"""The `checkpoint` check: the newest checkpoint can be read, and holds trained and finite weights."""

from dataclasses import dataclass, field

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import LEAST_COVERAGE
from seatrial.checks.outcomes import failed, not_measured, noted, passed
from seatrial.probe.schema import Save, Weights
from seatrial.runs.checkpoint_contents import Contents
from seatrial.runs.checkpoints import names_its_step
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_FEWEST_BYTES_PER_PARAMETER = 2
"""No trainer saves its weights in less than 16 bits."""
_STALE_SHARE = 0.5
"""A checkpoint is stale if more than this share of the trained tensors have their initial values in it. A few
may by chance, or because it also holds a frozen copy."""


@dataclass(frozen=True)
class CheckpointFacts:
    contents: Contents | None = None
    """None if the supervisor's record already decides."""
    damage: str | None = None
    """What the supervisor found wrong with a checkpoint that the trainer had finished with."""
    only_from_step_0: str | None = None
    """The checkpoint's name, if none was saved after training began."""
    ranks: list[Process] = field(default_factory=list)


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
        return CheckpointFacts(contents, ranks=[] if contents.damage else run.evidence.ranks)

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
        if facts.ranks and _holds_initial_weights(contents, facts.ranks[0]):
            detail = f"{name} holds the weights from before the first step, not the trained ones."
            return failed("no_checkpoint", f"{detail} Is a stale copy of the model saved?")
        if contents.nan_in_padding:
            return noted(f"{name} holds NaN in {contents.nan_in_padding}, but only where padding may lie.")
        size = f"{contents.bytes_stored / 1e6:,.1f} MB"
        detail = f"{name} holds {counted(contents.tensors, 'tensor')} ({size}), with no NaN"
        if contents.bytes_read < contents.bytes_stored:
            return passed(f"{detail}, from a sample of {contents.bytes_read / 1e6:,.0f} MB.")
        return passed(f"{detail}.")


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


def _holds_initial_weights(contents: Contents, rank: Process) -> bool:
    """Tell whether the trained tensors are stored as they started, and not as they were at any save."""
    saves = [record for record in rank.all(Weights) if record.when == "save"]
    newest = rank.last(Save)
    if not (saves and newest and saves[-1].updates == newest.updates):
        return False
    stored = set(contents.checksums)
    initial, final = rank.by_name(rank.initial_weights.sums), rank.by_name(saves[-1].sums)
    trained = [
        name
        for name in final
        if name in initial and initial[name] != final[name] and not rank.starts_constant(name)
    ]
    trained_values = {checksum for save in saves for checksum in save.sums} - set(initial.values())
    if trained_values & stored:
        return False
    # A frozen reference model, beside a trained one that is saved in another precision, looks the same.
    has_frozen = any(tensor.frozen for tensor in rank.tensor_info.values())
    if has_frozen and contents.tensors >= 2 * len(trained):
        return False
    return sum(initial[name] in stored for name in trained) > _STALE_SHARE * len(trained)
