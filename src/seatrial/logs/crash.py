"""Lines that show a process dying, whatever the cause."""

import re
import signal
from typing import NamedTuple

from seatrial.logs.numbers import read_count

TRACEBACK = r"Traceback \(most recent call last\)"
ABORT = (
    r"terminate called (?:after throwing|recursively)|Fatal Python error: "
    r"|watchdog thread terminated with exception|Watchdog caught collective operation timeout"
    r"|raised the following async exception: "
    r"|we are taking the entire process down|ProcessGroupNCCL's watchdog got stuck"
    r"|Segmentation fault(?: +\(core dumped\)|: )|Caught signal \d+ \(|LLVM ERROR: "
)

_DESCRIBED = {
    "Killed": "SIGKILL",
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Terminated": "SIGTERM",
    "Hangup": "SIGHUP",
    "Interrupt": "SIGINT",
}
_CODE, _SIGNAL = r"(?P<code>-?\d{1,10})", r"(?P<signal>\d{1,2}|SIG[A-Z]{2,6})"
_WORDS = f"(?P<signal>{'|'.join(_DESCRIBED)})"
_RANK, _NODE = r"(?P<rank>\d{1,6})", r"(?P<node>\S{1,200})"
# The empty groups mark a report with no code: `other` an unusual end, and `aborted` a SIGABRT.
_FROM_LAUNCHERS = (
    rf"failed \(exitcode: {_CODE}\) local_rank: ",
    rf"srun: error: \S+: tasks? [\d,-]+: (?:Exited with exit code {_CODE}|{_WORDS}|(?P<other>))",
    rf"\] exits with return code = {_CODE}",
    rf"noticed that process rank {_RANK} with PID \S+ on node {_NODE} exited on signal {_SIGNAL}",
    r"detected that one or more processes exited with non-zero status",
    rf"BAD TERMINATION OF ONE OF YOUR|TERMINATED WITH THE EXIT STRING: {_WORDS}",
    rf"= +KILLED BY SIGNAL: {_SIGNAL}",
    rf"^= +EXIT CODE: (?!0){_CODE}",
    rf": rank {_RANK} died from signal {_SIGNAL}",
    rf": rank {_RANK} exited with code (?!0){_CODE}",
    rf"\[rank: {_RANK}\] Child process with PID \d+ terminated with code {_CODE}",
)
_TRAINER = r"(?:python|torchrun|deepspeed|accelerate|\.py\b)"
# Shells and libraries say these of any process, even a helper or one that is started again.
_FROM_OTHERS = (
    rf"(?:^|[\]%] ?)(?!Interrupt){_WORDS}(?: \(core dumped\))? *$",
    rf"(?:line \d+: +\d+|^\[\d+\][+-]?(?: +\d+)?) +{_WORDS}\b(?=.{{0,200}}{_TRAINER}| +\(core dumped\))",
    rf"(?i)^(?:zsh:|\[\d+\] +[+-]? *\d+) {_WORDS}\b.{{0,200}}{_TRAINER}",
    rf"^fish: .{{0,200}}{_TRAINER}.{{0,200}} terminated by signal {_SIGNAL}",
    rf"rank {_RANK} \(PID \d+\) exited with code (?!0){_CODE}",
    r"A worker died or was killed while executing a task(?P<other>)",
    rf"\*\*\* (?!SIGTERM){_SIGNAL} received at time=",
    rf"(?:command terminated|^Process finished) with exit code (?!0){_CODE}",
    rf":\d+\] Signal: {_WORDS} \(\d+\)",
    # The C library prints these as it aborts a process.
    r"^(?:(?:free|malloc|realloc|munmap_chunk)\(\): (?:invalid|corrupted|double free|unaligned) "
    r"|double free or corruption \(|corrupted (?:double-linked list|size vs\. prev_size)"
    r"|\*\*\* (?:stack smashing|buffer overflow) detected \*\*\*)(?P<aborted>)",
)
_IN_EXCEPTIONS = (
    rf"process {_RANK} terminated with (?:signal {_SIGNAL}|exit code {_CODE})",
    rf"Command '\[?'?[^ ]{{0,300}}{_TRAINER}.*(?:died with <Signals\.{_SIGNAL}|non-zero exit status {_CODE})",
)
EXIT_PATTERNS = (*_FROM_LAUNCHERS, *_FROM_OTHERS)
_LAUNCHERS, _OTHERS = list(map(re.compile, _FROM_LAUNCHERS)), list(map(re.compile, _FROM_OTHERS))
_ALL = [*_LAUNCHERS, *_OTHERS, *map(re.compile, _IN_EXCEPTIONS)]
_CANCEL_NOTICE = re.compile(r"\*\*\* STEP .{1,200} CANCELLED AT ")
_HIGHEST_SIGNAL = 15
"""Higher ones seldom end a process, and their exit codes are as likely to be a program's own."""
_HIGHEST_NEGATIVE_STATUS = 250
"""`sys.exit(-1)` to `sys.exit(-5)`, which give 255 to 251, are programs' own errors."""
_UNKNOWN_SIGNAL, _UNKNOWN_CODE = 128, 255


class ExitReport(NamedTuple):
    code: int
    """A signal is negative."""
    rank: int | None
    node: str | None


def launcher_saw_exit(text: str) -> bool:
    return any(pattern.search(text) for pattern in _LAUNCHERS)


def shell_saw_exit(text: str) -> bool:
    return any(pattern.search(text) for pattern in _OTHERS)


def exit_report(text: str) -> ExitReport | None:
    """Return what a launcher's or a shell's line says of a process that ended."""
    for pattern in _ALL:
        if match := pattern.search(text):
            groups = match.groupdict()
            return ExitReport(_code_in(groups), read_count(groups.get("rank")), groups.get("node"))
    return None


def _code_in(groups: dict[str, str | None]) -> int:
    if name := groups.get("signal"):
        name = _DESCRIBED.get(name.capitalize(), name)
        return -int(name if name.isdigit() else getattr(signal, name, _UNKNOWN_SIGNAL))
    if code := groups.get("code"):
        return as_signal(int(code))
    if groups.get("aborted") is not None:
        return -signal.SIGABRT
    return 1 if groups.get("other") is None else _UNKNOWN_CODE


def as_signal(code: int) -> int:
    """Return an exit code, or the negative signal if it stands for one."""
    if 128 < code <= 128 + _HIGHEST_SIGNAL:  # a shell adds 128 to a signal
        return 128 - code
    if 256 - _HIGHEST_SIGNAL <= code <= _HIGHEST_NEGATIVE_STATUS:  # a launcher's `sys.exit(-9)` is 247
        return code - 256
    return code


def is_cancel_notice(line: str) -> bool:
    """Tell whether a scheduler says in this line that it is ending the trainer's processes."""
    return _CANCEL_NOTICE.search(line) is not None
