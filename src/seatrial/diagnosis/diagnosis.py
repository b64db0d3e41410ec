"""Turns one trace into a failure, with its signature and its evidence."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from seatrial.config.logs import Signature
from seatrial.diagnosis.table import UNKNOWN, classify, exit_words
from seatrial.diagnosis.traces import Message, Trace
from seatrial.logs.crash import exit_code
from seatrial.logs.lines import Line

FORBIDDEN = re.compile("Traceback|OSError|BackendCompilerFailed")
"""The acceptance rule: any of these words in job.err fails the run."""
EFFECTS_OF_SIGTERM = {
    *("signal", "terminated", "in_signal_handler", "exit", "killed", "taken_down"),
    *("peer_gone", "store_gone", "worker_gone", "exit_barrier"),
}
_LAUNCHER = re.compile(r"torch/distributed/(?:run|launcher/api)\.py")
_FROM_TORCHRUN = re.compile("ChildFailedError|SignalException")
"""Only their first line counts: what follows is about every rank that died, or is another process's."""
_WRAPPER = re.compile(
    r"RayTaskError|ProcessRaisedException|FailedJobError|: Caught \w+ in |TrainingFailedError"
)
_MISTAKE = re.compile(r"(?:Type|Attribute|Name|UnboundLocal|Key|Index|Value|Assertion|ZeroDivision)Error\b")
_FROM_OUTSIDE = re.compile(
    r"Errno|(?:OS|IO|Environment|FileNotFound|Permission|Memory)Error|Connection|(?i:timeout|timed out)"
    r"|HTTP|NCCL|CUDA|gloo|distributed\.Dist|CalledProcessError"
)
_EVIDENCE_LINES = 14


class Failure(NamedTuple):
    position: int
    signature: Signature
    line: Line
    """The first line, whose prefix says who wrote it."""
    headline: str
    evidence: list[str]
    counts: bool = True
    """In job.err it breaks the acceptance rule. Any other can only name the cause of a run that failed."""
    died: bool = True
    """It shows that a process ended. Any other may have been caught and logged."""
    forbidden: bool = False
    """It holds one of the words that the acceptance rule forbids."""
    minor: bool = False
    """It ended no process, so it is the cause only if nothing else went wrong."""
    effect: bool = False
    """All of it is what a SIGTERM sets off."""
    in_launcher: bool = False
    """torchrun itself failed, and no rank."""
    python: bool = False
    tangled: bool = False
    routine: bool = False
    """The same was logged well before, and the job went on."""
    place: str | None = None
    """The deepest frame in the user's code."""


def diagnose(trace: Trace, table: Sequence[Signature]) -> Failure:
    frames = "\n".join(trace.frames)
    signature, effect = _signature_of(trace, frames, table)
    said = [line for message in trace.messages for line in message.lines] + trace.loose or [trace.first.body]
    root = _root(trace.messages, signature)
    fitting = (line for line in [*(root.lines if root else []), *said] if re.search(signature.pattern, line))
    headline = next(fitting, None)
    if signature is UNKNOWN or not headline:
        headline = root.lines[0] if root else said[0]
    place = root.place if root else trace.place
    if signature is UNKNOWN and root and root.raised_there and not _FROM_OUTSIDE.search(headline):
        signature = UNKNOWN.model_copy(update={"blame": "release"})
    elif signature is UNKNOWN and not trace.messages:
        signature = UNKNOWN.model_copy(update={"id": "cut_short"})

    unspecific = signature.cause == "exception" or signature.generic
    helper_thread = trace.in_thread and unspecific and not place
    only_header = trace.python and not frames and trace.first.body.endswith("last):")
    return Failure(
        trace.position,
        signature,
        trace.first,
        headline,
        _evidence(trace, headline, place),
        counts=trace.python or trace.abort,
        died=trace.abort or (not trace.in_thread and (trace.uncaught or only_header)),
        forbidden=trace.python or bool(FORBIDDEN.search(trace.first.text)),
        minor=trace.survived or helper_thread or signature.harmless,
        effect=effect,
        in_launcher=signature.id == "signal" or (signature.id != "exit" and bool(_LAUNCHER.search(frames))),
        python=trace.python,
        tangled=trace.tangled,
        place=place,
    )


def _signature_of(trace: Trace, frames: str, table: Sequence[Signature]) -> tuple[Signature, bool]:
    """Return the trace's signature, and whether all of it is what a SIGTERM sets off."""
    firsts = [_with_exit_code(message.lines[0]) for message in trace.messages]
    messages = [
        first if _FROM_TORCHRUN.search(first) else "\n".join([first, *message.lines[1:]])
        for first, message in zip(firsts, trace.messages, strict=True)
    ]
    context = "\n".join([frames, *messages])
    signature = classify(table, [*messages, *trace.loose], context)
    whole = not (trace.waiting or trace.overflowed)
    links = [signature]
    if trace.python and (signature.harmless or signature.id in EFFECTS_OF_SIGTERM):
        # To be let off, every exception has to earn it by its first line, which no other process wrote.
        links += [classify(table, [first], context) for first in firsts]
        if any(
            link is UNKNOWN and _MISTAKE.match(first) for link, first in zip(links[1:], firsts, strict=True)
        ):
            return UNKNOWN, False
    if signature.harmless and not (whole and all(link.harmless for link in links)):
        signature = classify([entry for entry in table if not entry.harmless], messages, context)
    if "_terminate_process_handler" in frames and not (messages or trace.tangled):
        # SIGKILL cut torchrun's traceback short, inside its handler of SIGTERM.
        return classify(table, ["SignalException"], ""), True
    # Launchers that are signalled at once cut into each other's lines, so their exceptions cannot be counted.
    launchers_only = signature.id == "signal" and bool(_LAUNCHER.search(frames)) and not trace.place
    return signature, (whole or launchers_only) and all(link.id in EFFECTS_OF_SIGTERM for link in links)


def _with_exit_code(text: str) -> str:
    """Add the exit code that a line reports."""
    code = exit_code(text)
    return text if code is None else f"{text}\n{exit_words(code)}"


def _root(messages: Sequence[Message], signature: Signature) -> Message | None:
    """Return the exception that the signature fits, or else the first that does not just wrap another."""
    own = [message for message in messages if not _WRAPPER.search(message.lines[0])] or list(messages)
    if signature is UNKNOWN:
        return min(own, key=lambda message: not _MISTAKE.match(message.lines[0]), default=None)
    fitting = (message for message in own if re.search(signature.pattern, "\n".join(message.lines)))
    return next(fitting, own[0] if own else None)


def _evidence(trace: Trace, headline: str, place: str | None) -> list[str]:
    named = [frame for frame in trace.frames if 'File "' in frame or re.search(r":\d+ in\b", frame)]
    file, _, line = (place or "").partition(" in ")[0].rpartition(":")
    own = [frame for frame in named if place and file in frame and re.search(rf"[ :]{line}\b", frame)][-1:]
    frames = list(dict.fromkeys([*own, *named[-1:]] if own else named[-2:]))
    start = int(trace.python)
    evidence = [*trace.shown[:start], *frames, *trace.shown[start:]][:_EVIDENCE_LINES]
    return evidence if headline in "\n".join(evidence) else [*evidence, headline]
