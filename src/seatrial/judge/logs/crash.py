"""Lines that show a process dying, whatever the cause."""

import re

from seatrial.judge.logs.lines import split_line
from seatrial.runs.markers import PREFIX

TRACEBACK = r"Traceback \(most recent call last\)"
ABORT = (
    r"terminate called (?:after throwing|recursively)|Fatal Python error: "
    r"|watchdog thread terminated with exception|Watchdog caught collective operation timeout"
    r"|we are taking the entire process down|ProcessGroupNCCL's watchdog got stuck"
    r"|Segmentation fault(?: +\(core dumped\)|: )|Caught signal \d+ \(|LLVM ERROR: "
)
LAUNCHER_SAW_EXIT = r"failed \(exitcode: -?\d+\) local_rank: |srun: error: \S+: tasks? [\d,-]+: "
_CRASH = re.compile(f"{TRACEBACK}|{ABORT}|{LAUNCHER_SAW_EXIT}")
_CANCEL_NOTICE = re.compile(r"\*\*\* STEP .{1,200} CANCELLED AT ")


def is_crash(line: str) -> bool:
    """A traceback that torch logs as a warning is none: the process goes on."""
    if not _CRASH.search(line):
        return False
    parts = split_line(line)
    return parts.level not in ("V", "I", "W") and not parts.text.startswith(PREFIX)


def is_cancel_notice(line: str) -> bool:
    """Tell whether a scheduler says in this line that it is ending the trainer's processes."""
    return _CANCEL_NOTICE.search(line) is not None
