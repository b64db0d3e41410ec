"""Which rank a hung run is waiting for, told from every rank's Python stack."""

import re
from collections import defaultdict

from seatrial.runs.telemetry import Stack

# Where a rank blocks for another: in a collective, in backward's collectives, or on the GPU's stream.
_WAITING = re.compile(r"torch/(distributed|autograd|cuda)/|deepspeed/comm/")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def _main_frames(stack: Stack) -> tuple[tuple[str, str, str], ...]:
    """Innermost first. faulthandler prints the main thread last."""
    return tuple(_FRAME.findall(stack.text.strip().rpartition("\n\n")[2]))


def stuck_rank(stacks: list[Stack]) -> Stack | None:
    """The first of the ranks that stand apart; None if all look alike."""
    groups = defaultdict(list)
    for stack in sorted(stacks):
        groups[_main_frames(stack)].append(stack)
    busy = [group for frames, group in groups.items() if not (frames and _WAITING.search(frames[0][0]))]
    suspects = sorted(busy or groups.values(), key=len)
    if not suspects or (len(groups) == 1 and len(stacks) > 1):
        return None
    return None if len(suspects) > 1 and len(suspects[0]) == len(suspects[1]) else suspects[0][0]


def describe(stack: Stack) -> str:
    frames = _main_frames(stack)
    if not frames:
        return f"rank {stack.rank} on {stack.node} is stuck and does not answer (stopped, or waiting on I/O)"
    places = " <- ".join(f"{name} ({path.rpartition('/')[2]}:{line})" for path, line, name in frames[:3])
    return f"rank {stack.rank} on {stack.node} is stuck in {places}"


def stacks_text(stacks: list[Stack]) -> str:
    return "\n".join(f"Rank {s.rank} on {s.node}\n{s.text or '(no answer)'}\n" for s in sorted(stacks))
