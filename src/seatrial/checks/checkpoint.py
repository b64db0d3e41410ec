"""The `checkpoint` check: the newest checkpoint can be read, and holds trained and finite weights."""

from seatrial.checks.outcomes import count, failed, not_measured, passed
from seatrial.runs.attempt import RunRecord
from seatrial.runs.checkpoint_contents import Contents
from seatrial.runs.checkpoints import names_its_step
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult


def check_checkpoint(record: RunRecord, contents: Contents | None, ranks: list[Process]) -> CheckResult:
    if record.damaged:
        return failed("checkpoint_corrupt", f"A checkpoint is damaged: {record.damaged}")
    if record.checkpoints and all(
        each.step == 0 and names_its_step(each.path) for each in record.checkpoints
    ):
        return failed(
            "no_checkpoint",
            f"The only checkpoint, {record.checkpoints[-1].path}, is from before the first step.",
        )
    if contents is None:
        return not_measured("The checkpoint was removed before it could be read.")
    name = contents.paths[-1]
    if contents.damage:
        return failed("checkpoint_corrupt", f"The checkpoint is damaged: {contents.damage}")
    if not contents.tensors:
        if contents.unread_files or not contents.tensor_files:
            return not_measured(f"{name} is complete, but in a format whose values Seatrial cannot read.")
        return failed("checkpoint_corrupt", f"The checkpoint {name} holds no weights.")
    if _holds_first_weights(contents, ranks):
        detail = f"{name} holds the weights from before the first step, not the trained ones."
        return failed("no_checkpoint", f"{detail} Is a stale copy of the model saved?")
    share = (
        ""
        if contents.bytes_read == contents.bytes_stored
        else f", from a sample of {contents.bytes_read / 1e6:,.0f} MB"
    )
    return passed(
        f"{name} holds {count(contents.tensors, 'tensor')} ({contents.bytes_stored / 1e6:,.1f} MB), "
        f"with no NaN{share}."
    )


def _holds_first_weights(contents: Contents, ranks: list[Process]) -> bool:
    """Tell whether the trained tensors are there as they started, and not as they were at any save."""
    if not ranks or not (saves := [each for each in ranks[0].events["weights"] if each["when"] == "save"]):
        return False
    rank, stored = ranks[0], set(contents.checksums)
    start, last = rank.by_name(rank.start.get("sums")), rank.by_name(saves[-1]["sums"])
    trained = [
        name for name in last if start.get(name, last[name]) != last[name] and not rank.starts_constant(name)
    ]
    later = {value for each in saves for value in each["sums"]} - set(start.values())
    first = sum(start[name] in stored for name in trained)
    # A frozen reference model beside a trained one that is saved in another precision would look the same.
    alone = not any(each.get("frozen") for each in rank.tensors.values()) or contents.tensors < 2 * len(
        trained
    )
    newest_seen = saves[-1]["updates"] == rank.events["save"][-1]["updates"]
    return bool(trained) and first > len(trained) / 2 and not later & stored and alone and newest_seen
