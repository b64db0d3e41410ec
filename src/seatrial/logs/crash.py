"""Lines that show a process dying, whatever the cause."""

import re
import signal

from seatrial.logs.lines import split_line
from seatrial.runs.markers import PREFIX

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
# These are about any process, or one that a launcher can start again.
_FROM_OTHERS = (
    rf"(?:^|[\]%] ?)(?!Interrupt){_WORDS}(?: \(core dumped\))? *$",
    rf"(?:line \d+: +\d+|^\[\d+\][+-]?(?: +\d+)?) +{_WORDS}\b(?=.{{0,200}}{_TRAINER}| +\(core dumped\))",
    rf"rank {_RANK} \(PID \d+\) exited with code (?!0){_CODE}",
    r"A worker died or was killed while executing a task(?P<other>)",
    rf"\*\*\* (?!SIGTERM){_SIGNAL} received at time=",
    rf"command terminated with exit code {_CODE}",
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
_CRASH = re.compile(f"{TRACEBACK}|{ABORT}")
_CANCEL_NOTICE = re.compile(r"\*\*\* STEP .{1,200} CANCELLED AT ")
_WINDOWS_ACCESS_VIOLATION = 0xC0000005


def launcher_saw_exit(text: str) -> bool:
    return any(pattern.search(text) for pattern in _LAUNCHERS)


def shell_saw_exit(text: str) -> bool:
    return any(pattern.search(text) for pattern in _OTHERS)


def exit_report(text: str) -> dict[str, str]:
    """Return what a line says of a process that ended: its `code` or `signal`, `rank` and `node`."""
    match = next(filter(None, (pattern.search(text) for pattern in _ALL)), None)
    found = match.groupdict() if match else {}
    return (
        {"line": text, **{name: value for name, value in found.items() if value is not None}} if match else {}
    )


def exit_code(text: str) -> int | None:
    """Return the exit code in a launcher's or a shell's report. A signal is always negative."""
    report = exit_report(text)
    if name := report.get("signal"):
        name = _DESCRIBED.get(name, name)
        return -int(name if name.isdigit() else getattr(signal, name, 128))
    if "aborted" in report:
        return -signal.SIGABRT
    if "code" not in report:
        return None if not report else 255 if "other" in report else 1
    return as_signal(int(report["code"]))


def as_signal(code: int) -> int:
    """Return an exit code, or the negative signal if it stands for one."""
    if code == _WINDOWS_ACCESS_VIOLATION:
        return -signal.SIGSEGV
    # A shell adds 128 to a signal, and Python's `sys.exit(-9)` is 247.
    return 128 - code if 128 < code < 144 else code - 256 if 240 < code < 251 else code


def is_crash(line: str) -> bool:
    """Tell whether a line shows a process dying. A traceback that torch logs as a warning does not."""
    if not (_CRASH.search(line) or launcher_saw_exit(line)):
        return False
    parts = split_line(line)
    return not parts.is_warning and not parts.text.startswith(PREFIX)


def is_cancel_notice(line: str) -> bool:
    """Tell whether a scheduler says in this line that it is ending the trainer's processes."""
    return _CANCEL_NOTICE.search(line) is not None
