"""Finds the failures in one log, and the lines that may explain them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from seatrial.config.logs import Signature
from seatrial.judge.logs.crash import ABORT, LAUNCHER_SAW_EXIT, TRACEBACK
from seatrial.judge.logs.lines import Line
from seatrial.judge.table import UNKNOWN, classify, matches
from seatrial.judge.traces import RAISED, WARNING, Trace, TraceCollector

FORBIDDEN = re.compile("Traceback|OSError|BackendCompilerFailed")
"""The acceptance rule: any of these words in job.err fails the run."""
PATTERNS = (FORBIDDEN.pattern, TRACEBACK, ABORT, LAUNCHER_SAW_EXIT, "Exception ignored")

EFFECTS_OF_SIGTERM = {"signal", "exit", "killed", "peer_gone", "store_gone", "worker_gone", "exit_barrier"}
_SAW_EXIT = re.compile(LAUNCHER_SAW_EXIT)
_LAUNCHER = re.compile(r"torch/distributed/(?:run|launcher/api)\.py")
_FROM_TORCHRUN = re.compile("ChildFailedError|SignalException")
"""Only their first line counts: what follows is about every rank that died, or is another process's."""
_EVIDENCE_LINES = 14
_MOST_SURVIVED = 20
"""The first already fails the run, and a retry loop can print millions."""


class Failure(NamedTuple):
    position: int
    signature: Signature
    line: Line
    """The first line, whose prefix says who wrote it."""
    headline: str
    evidence: list[str]
    forbidden: bool = False
    """It holds one of the words that the acceptance rule forbids."""
    minor: bool = False
    """It ended no process, so it is the cause only if nothing else went wrong."""
    effect: bool = False
    """All of it is what a SIGTERM sets off."""
    in_launcher: bool = False
    """torchrun itself failed, and no rank."""


class Clue(NamedTuple):
    position: int
    line: Line


class FailureFinder:
    """Keeps the first failure of each kind since the last call of `new_phase`, so memory stays bounded."""

    def __init__(self, table: Sequence[Signature]) -> None:
        self.table = table
        self.clues: dict[Signature, Clue] = {}
        """The first line that matched each signature with `explains`."""
        self.reporters: set[int] = set()
        """Ranks that said something before they died."""
        self._traces = TraceCollector(self._record)
        self._first: dict[tuple[object, ...], Failure] = {}
        self._phases: list[int] = []
        self._survived = 0
        self.wants_next = self._traces.wants_next

    def new_phase(self, position: int) -> None:
        self._phases.append(position)

    def feed(self, line: Line, position: int, candidates: Sequence[Signature]) -> None:
        text = line.text
        in_trace = self._traces.feed(line, position)
        if in_trace and not candidates:
            return
        warning = line.level in ("V", "I", "W") or bool(WARNING.search(text))
        for signature in candidates:
            if (signature.fatal or signature.explains) and matches(signature, text, text):
                if signature.explains and not (in_trace and text.startswith(" ")):
                    self._add_clue(signature, Clue(position, line), warning)
                if signature.fatal:
                    self._keep(
                        Failure(position, signature, line, text, [line.whole], minor=signature.harmless)
                    )
                    return
        if not in_trace and (_SAW_EXIT.search(text) or FORBIDDEN.search(text)):
            survived = not (_SAW_EXIT.search(text) or RAISED.match(text)) or warning
            trace = Trace(position, line, survived=survived)
            trace.add_message(line)
            self._record(trace)

    def finish(self) -> list[Failure]:
        self._traces.close()
        return sorted(self._first.values(), key=lambda failure: failure.position)

    def _add_clue(self, signature: Signature, clue: Clue, warning: bool) -> None:
        # A warning may explain a related error, but never an exit with no error at all.
        if warning and not signature.fatal:
            related = tuple(name for name in signature.explains if name != "exit")
            signature = signature.model_copy(update={"explains": related})
        self.clues.setdefault(signature, clue)

    def _record(self, trace: Trace) -> None:
        if trace.first.rank is not None:
            self.reporters.add(trace.first.rank)
        if trace.survived and self._survived >= _MOST_SURVIVED:
            return
        failure = _failure_of(trace, self.table)
        self._survived += trace.survived and not (failure.effect or failure.signature.harmless)
        self._keep(failure)

    def _keep(self, failure: Failure) -> None:
        phase = sum(start < failure.position for start in self._phases)
        key = (phase, failure.signature, failure.forbidden, failure.minor, failure.effect)
        if key not in self._first or failure.position < self._first[key].position:
            self._first[key] = failure


def _failure_of(trace: Trace, table: Sequence[Signature]) -> Failure:
    messages = [lines[0] if _FROM_TORCHRUN.search(lines[0]) else "\n".join(lines) for lines in trace.messages]
    frames = "\n".join(trace.frames)
    context = "\n".join([frames, *messages])
    signature = classify(table, messages, context)
    links = [signature]
    if trace.python and (signature.harmless or signature.id in EFFECTS_OF_SIGTERM):
        # To be let off, every exception has to earn it by its first line, which no other process wrote.
        links += [classify(table, lines[:1], context) for lines in trace.messages]
    if signature.harmless and (trace.unfinished or not all(link.harmless for link in links)):
        signature = classify([entry for entry in table if not entry.harmless], messages, context)
    effect = not trace.unfinished and all(link.id in EFFECTS_OF_SIGTERM for link in links)
    if not (messages or trace.tangled) and "_terminate_process_handler" in frames:
        # SIGKILL cut torchrun's traceback short, inside its handler of SIGTERM.
        signature, effect = UNKNOWN.model_copy(update={"id": "signal"}), True

    said = [line for lines in trace.messages for line in lines] or [trace.first.text]
    headline = next((line for line in said if re.search(signature.pattern, line)), said[0])
    place = [frame for frame in trace.frames if frame.lstrip("| ").startswith("File ")][-2:]
    evidence = [*trace.shown[:1], *place, *trace.shown[1:]][:_EVIDENCE_LINES]
    return Failure(
        trace.position,
        signature,
        trace.first,
        headline,
        evidence if headline in "\n".join(evidence) else [*evidence, headline],
        forbidden=trace.python or bool(FORBIDDEN.search(trace.first.text)),
        minor=trace.survived or signature.harmless,
        effect=effect,
        in_launcher=signature.id == "signal" or (signature.id != "exit" and bool(_LAUNCHER.search(frames))),
    )
