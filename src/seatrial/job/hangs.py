"""Which rank a hung run is waiting for, told from every rank's Python stack."""

import re
import time
from collections import defaultdict

from seatrial import owned
from seatrial.job.agents import Agents
from seatrial.job.flight_recorder import find_suspect
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem
from seatrial.runs.telemetry import Stack

STACKS_SECONDS = 10

# Where a rank blocks for another: in a collective, in backward's collectives, or on the GPU's stream.
_WAITING = re.compile(r"torch/(distributed|autograd|cuda)/|deepspeed/comm/")
_SAVING = re.compile(
    r"torch/serialization|distributed/checkpoint|safetensors/| \w*(save|checkpoint|ckpt)\w*$"
)
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def _main_frames(stack: Stack) -> tuple[tuple[str, str, str], ...]:
    """Return the main thread's frames, innermost first. faulthandler prints that thread last."""
    return tuple(_FRAME.findall(stack.text.strip().rpartition("\n\n")[2]))


def stuck_rank(stacks: list[Stack]) -> Stack | None:
    """Return the first stack of the smallest group of equal stacks, or None if no group stands out."""
    groups = defaultdict(list)
    for stack in sorted(stacks):
        groups[_main_frames(stack)].append(stack)
    busy = [group for frames, group in groups.items() if not (frames and _WAITING.search(frames[0][0]))]
    suspects = sorted(busy or groups.values(), key=len)
    if not suspects or (len(groups) == 1 and len(stacks) > 1):
        return None
    is_tie = len(suspects) > 1 and len(suspects[0]) == len(suspects[1])
    return None if is_tie else suspects[0][0]


def describe(stack: Stack) -> str:
    frames = _main_frames(stack)
    if not frames:
        return f"rank {stack.rank} on {stack.node} is stuck and does not answer (stopped, or waiting on I/O)"
    places = " <- ".join(f"{name} ({path.rpartition('/')[2]}:{line})" for path, line, name in frames[:3])
    return f"rank {stack.rank} on {stack.node} is stuck in {places}"


def is_saving(stacks: list[Stack]) -> bool:
    return any(_SAVING.search(f"{path} {name}") for stack in stacks for path, _, name in _main_frames(stack))


def gather_stacks(attempt: Attempt, agents: Agents) -> list[Stack]:
    """Ask for every rank's stack, and keep them in stacks.txt."""
    agents.tell("stacks")
    deadline = time.monotonic() + STACKS_SECONDS
    while True:
        nodes = attempt.node_reports()
        if sum(node.stack_replies for node in nodes) >= attempt.spec.tasks or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    stacks = [stack for node in nodes for stack in node.stacks]
    texts = [f"Rank {s.rank} on {s.node}\n{s.text or '(no answer)'}\n" for s in sorted(stacks)]
    owned.write(attempt.folder / "stacks.txt", "\n".join(texts))
    return stacks


def explain_hang(detail: str, attempt: Attempt, stacks: list[Stack]) -> Problem:
    """Name the rank that the others wait for, by the collective that it missed or else by its stack."""
    if absent := find_suspect(attempt.probe):
        stack = next((each for each in stacks if each.rank == absent.rank), None)
        message = f"{detail}; {absent.why}"
        if stack:
            message += f"; {describe(stack)}"
        return Problem(cause="hang", message=message, rank=absent.rank, node=stack and stack.node)
    if suspect := stuck_rank(stacks):
        message = f"{detail}; {describe(suspect)}"
        return Problem(cause="hang", message=message, rank=suspect.rank, node=suspect.node)
    return Problem(
        cause="hang", message=f"{detail}; no rank stands apart among the {len(stacks)} in stacks.txt"
    )
