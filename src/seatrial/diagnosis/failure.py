"""One failure in a log: a trace, with the signature that names its cause and the lines that show it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from seatrial.config.logs import Signature
from seatrial.diagnosis.collector import RAY_WRAPPER
from seatrial.diagnosis.position import Position
from seatrial.diagnosis.table import UNKNOWN, classify, exit_words, has_trait
from seatrial.diagnosis.trace import Form, Message, Trace
from seatrial.logs.crash import exit_report
from seatrial.logs.lines import Line

FORBIDDEN = re.compile("Traceback|OSError|BackendCompilerFailed")
"""The acceptance rule: any of these words in job.err fails the run."""

PROBE_CRASH = Signature(
    cause="seatrial_failed",
    pattern=r"\S",
    remedy="Seatrial's probe crashed the trainer, and the release is not at fault. Train the run again with "
    "`seatrial retry`. If it fails so again, report the evidence to Seatrial's maintainers.",
)
"""Chosen by the frames of a crash, whatever its words."""
_RAISED_BY_RELEASE = UNKNOWN.model_copy(update={"blame": "release"})
_CUT_SHORT = UNKNOWN.model_copy(update={"role": "unusual_exit"})

_TORCHRUN_FRAME = re.compile(r"torch/distributed/(?:run|launcher/api)\.py")
_TORCHRUN_EXCEPTION = re.compile("ChildFailedError|SignalException")
"""Only their first line counts: what follows is about every rank that died, or is another process's."""
_WRAPPING_EXCEPTION = re.compile(
    rf"{RAY_WRAPPER.pattern}|ProcessRaisedException|FailedJobError|: Caught \w+ in |TrainingFailedError"
    r"|CellExecutionError|PapermillExecutionError"
)
_PROGRAMMING_ERROR = re.compile(
    r"(?:Type|Attribute|Name|UnboundLocal|Key|Index|Value|Assertion|ZeroDivision)Error\b"
)
_ERROR_FROM_OUTSIDE = re.compile(
    r"Errno|(?:OS|IO|Environment|FileNotFound|Permission|Memory)Error|Connection|(?i:timeout|timed out)"
    r"|HTTP|NCCL|CUDA|gloo|distributed\.Dist|CalledProcessError"
)
_EVIDENCE_LINES = 14

Outcome = Literal[
    "died",  # a process ended
    "unknown",  # the exception may have been caught and logged
    "survived",  # it did the training no harm, so it is the cause only if nothing else went wrong
]


class Failure(NamedTuple):
    position: Position
    signature: Signature
    form: Form
    outcome: Outcome
    line: Line
    """The first line, whose prefix says who wrote it."""
    headline: str
    evidence: list[str]
    writer: Literal["rank", "launcher", "several"] = "rank"
    place: str | None = None
    """The deepest frame in the user's code."""
    last_offset: int = 0
    """Where its last exception is in the log, if that is not its first line."""
    follows_sigterm: bool = False
    """Every exception in it is one that stopping a healthy job sets off."""
    routine: bool = False
    """The same was logged well before, and the job went on."""

    @property
    def end_offset(self) -> int:
        """About where it ends in the log."""
        return max(self.last_offset, self.position.offset + sum(map(len, self.evidence)))

    @property
    def died(self) -> bool:
        return self.outcome == "died"

    @property
    def survived(self) -> bool:
        return self.outcome == "survived"

    @property
    def is_traceback(self) -> bool:
        return self.form == "traceback"

    @property
    def breaks_rule(self) -> bool:
        """Whether it fails a run by being in job.err. Others only name the cause of a run that failed."""
        return self.form not in ("message", "shell_exit")

    @property
    def has_forbidden_word(self) -> bool:
        return self.is_traceback or bool(FORBIDDEN.search(self.line.text))

    @property
    def is_symptom(self) -> bool:
        """Whether a lost node or a killed process elsewhere would look like this."""
        return self.signature.only_shows_death or has_trait(self.signature.cause, "symptom")


def failure_in(trace: Trace, table: Sequence[Signature]) -> Failure:
    frames = "\n".join(trace.frames)
    signature, follows_sigterm = _classify(trace, frames, table)
    root = _root_message(trace.messages, signature)
    headline = _headline(trace, root, signature)
    place = root.place if root else trace.place
    if _is_probe_crash(trace, signature):
        signature, follows_sigterm = PROBE_CRASH, False
    elif signature is UNKNOWN and root is None:
        signature = _CUT_SHORT
    elif signature is UNKNOWN and root and root.raised_by_user and not _ERROR_FROM_OUTSIDE.search(headline):
        signature = _RAISED_BY_RELEASE
    by_launcher = signature.role == "signal" or (signature.role != "exit" and _TORCHRUN_FRAME.search(frames))
    return Failure(
        trace.position,
        signature,
        trace.form,
        _outcome(trace, signature, place),
        trace.first,
        headline,
        _evidence(trace, headline, place),
        writer="launcher" if by_launcher else "several" if trace.tangled else "rank",
        place=place,
        last_offset=trace.last_offset,
        follows_sigterm=follows_sigterm,
    )


def _is_probe_crash(trace: Trace, signature: Signature) -> bool:
    """Tell whether the earliest exception arose in the probe. A signal can interrupt any code, ours too."""
    messages = _without_wrappers(trace.messages)
    interrupted = signature.cause == "cancelled" or signature.role in ("signal", "terminated")
    return bool(messages) and messages[0].raised_by_probe and not interrupted


def _outcome(trace: Trace, signature: Signature, place: str | None) -> Outcome:
    in_helper_thread = trace.in_thread and not place and (signature.cause == "exception" or signature.generic)
    if trace.survived or in_helper_thread or signature.harmless:
        return "survived"
    if trace.form in ("abort", "launcher_exit"):
        return "died"
    if trace.form == "shell_exit":
        # A script also terminates helpers of its own.
        return "unknown" if "Terminated" in trace.first.body else "died"
    cut_after_header = trace.is_traceback and not trace.frames and trace.first.body.endswith("last):")
    return "died" if (trace.uncaught or cut_after_header) and not trace.in_thread else "unknown"


def _classify(trace: Trace, frames: str, table: Sequence[Signature]) -> tuple[Signature, bool]:
    """Return the trace's signature, and whether a SIGTERM accounts for all of the trace."""
    first_lines = [_with_exit_code(message.lines[0]) for message in trace.messages]
    messages = [
        first if _TORCHRUN_EXCEPTION.search(first) else "\n".join([first, *message.lines[1:]])
        for first, message in zip(first_lines, trace.messages, strict=True)
    ]
    if "_terminate_process_handler" in frames and not (messages or trace.tangled):
        # SIGKILL cut torchrun's traceback short, inside its handler of SIGTERM.
        return classify(table, ["SignalException"], ""), True
    context = "\n".join([frames, *(message.origin for message in trace.messages), *messages])
    signature = classify(table, [*messages, *trace.fragments], context)
    if not (signature.harmless or signature.follows_sigterm):
        return signature, False

    # A trace is excused only if each of its exceptions is. Only the first line of each is looked at, since
    # another process may have written those after it.
    chain = [signature]
    for line in first_lines if trace.is_traceback else []:
        chain.append(classify(table, [line], context))
        if chain[-1] is UNKNOWN and _PROGRAMMING_ERROR.match(line):
            return UNKNOWN, False
    complete = not (trace.unfinished or trace.lost_messages)
    if signature.harmless and not (complete and all(link.harmless for link in chain)):
        signature = classify([entry for entry in table if not entry.harmless], messages, context)
    # Launchers that are signalled at once cut into each other's lines, so their exceptions cannot be counted.
    only_launchers = signature.role == "signal" and bool(_TORCHRUN_FRAME.search(frames)) and not trace.place
    return signature, (complete or only_launchers) and all(link.follows_sigterm for link in chain)


def _with_exit_code(text: str) -> str:
    report = exit_report(text)
    return f"{text}\n{exit_words(report.code)}" if report else text


def _without_wrappers(messages: Sequence[Message]) -> Sequence[Message]:
    """Leave out the exceptions that only carry another across processes, unless there are no others."""
    return [message for message in messages if not _WRAPPING_EXCEPTION.search(message.lines[0])] or messages


def _root_message(messages: Sequence[Message], signature: Signature) -> Message | None:
    """Return the exception that matches the signature, or if unknown a programming error, or the first."""
    candidates = _without_wrappers(messages)
    for message in candidates:
        if signature is UNKNOWN:
            if _PROGRAMMING_ERROR.match(message.lines[0]):
                return message
        elif re.search(signature.pattern, "\n".join(message.lines)):
            return message
    return candidates[0] if candidates else None


def _headline(trace: Trace, root: Message | None, signature: Signature) -> str:
    """Return the line that matches the signature, or else the first of the root exception."""
    lines = [line for message in trace.messages for line in message.lines] + trace.fragments
    lines = [*(root.lines if root else []), *lines] or [trace.first.body]
    if signature is UNKNOWN:
        return lines[0]
    return next((line for line in lines if re.search(signature.pattern, line)), lines[0])


def _evidence(trace: Trace, headline: str, place: str | None) -> list[str]:
    header_lines = 1 if trace.is_traceback else 0
    header, messages = trace.shown[:header_lines], trace.shown[header_lines:]
    evidence = [*header, *_telling_frames(trace, place), *messages][:_EVIDENCE_LINES]
    return evidence if headline in "\n".join(evidence) else [*evidence, headline]


def _telling_frames(trace: Trace, place: str | None) -> list[str]:
    """Return the frame at `place` and the innermost one, or else the two innermost."""
    frames = [text for text in trace.frames if 'File "' in text or re.search(r":\d+ in\b", text)]
    chosen = frames[-2:]
    if place:
        file, _, line = place.partition(" in ")[0].rpartition(":")
        if at_place := [text for text in frames if file in text and re.search(rf"[ :]{line}\b", text)]:
            chosen = [at_place[-1], frames[-1]]
    return list(dict.fromkeys(chosen))
