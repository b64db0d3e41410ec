"""The `weights` stage: the weights and buffers from which two traces start."""

from seatrial.checks.traces.finding import Finding, differs_by
from seatrial.checks.traces.pairing import Pairing
from seatrial.checks.traces.trace import Trace
from seatrial.checks.traces.wholes import distance

_SAME_BUFFER = 1e-5


def other_values(new: Trace, old: Trace, pairing: Pairing) -> Finding | None:
    """Find weights that hold other values. Those of a tensor in another layout do not count."""
    apart = [
        name
        for name in new.weights
        if name in pairing.tensors
        and name not in pairing.reordered
        and not pairing.start_alike(name, pairing.tensors[name])
    ]
    if not apart:
        return None
    ours, theirs = new.weights[apart[0]], old.weights[pairing.tensors[apart[0]]]
    size = distance(ours, theirs)
    text = f"{apart[0]} {differs_by(size)} at the start"
    if ours.shape and theirs.shape and ours.shape != theirs.shape:
        text = f"{apart[0]} has the shape {ours.shape} in place of {theirs.shape}"
    return Finding("weights", apart[0], text + _and_more(len(apart), len(pairing.tensors)), size)


def other_structure(new: Trace, old: Trace, pairing: Pairing) -> Finding | None:
    """Find what a refactor may change too. It explains a difference in the forward pass, and nothing else."""
    for names, old_names in pairing.unpaired:
        if not pairing.is_fused(names, old_names):
            text = f"{names[0]} has no counterpart" if names else f"{old_names[0]} is missing"
            return Finding("weights", (names or old_names)[0], text)
    for name, ours in new.weights.items():
        if name in pairing.reordered and ours.lies_like(old.weights[pairing.tensors[name]]):
            return Finding(
                "weights", name, f"{name} starts with the same norm, but other values in each place"
            )
    for name, ours in new.buffers.items():
        theirs = old.buffers.get(pairing.old_name(name))
        if theirs and ours.lies_like(theirs) and (size := distance(ours, theirs)) > _SAME_BUFFER:
            return Finding("weights", name, f"the buffer {name} {differs_by(size)} at the start", size)
    return None


def _and_more(apart: int, total: int) -> str:
    return f", and {apart - 1} more of {total} tensors differ" if apart > 1 else ""
