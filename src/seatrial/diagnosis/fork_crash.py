"""Recognises the runs that an earlier probe crashed, where the log has no Python frames to show it.

The probe that wrote records of format 1 held CUDA events from the first update on, and destroyed them in
every forked child, which CUDA does not allow. So each fork after an update aborted, whatever the release did.
"""

import re

from seatrial.diagnosis.failure import PROBE_CRASH
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.wording import summarise
from seatrial.logs.blocks import LogFile
from seatrial.probe.schema import Header
from seatrial.runs.attempt import Attempt
from seatrial.runs.probe import read_processes
from seatrial.runs.verdict import Judgement

_UNSAFE_FORMAT = 1
_ERROR = "CUDA error: initialization error"
_ABORT = re.compile("terminate called|is killed by signal: Aborted")


def with_fork_crash_recognised(judgement: Judgement, attempt: Attempt) -> Judgement:
    """Return the judgement as our own fault if its first failure is that abort, and otherwise unchanged."""
    aborted = judgement.cause in ("cuda_error", "native_crash") and any(
        map(_ABORT.search, judgement.evidence)
    )
    if not (aborted and _shows_the_error(attempt) and _unsafe_probe_saw_an_update(attempt)):
        return judgement
    reason = Reason(PROBE_CRASH.cause, f"its probe aborted a process that the trainer forked ({_ERROR})")
    return judgement.model_copy(
        update={
            "cause": reason.cause,
            "summary": summarise(reason),
            "blame": reason.completed().blame,
            "remedy": PROBE_CRASH.remedy,
            "culprit": None,
        }
    )


def _shows_the_error(attempt: Attempt) -> bool:
    """Search the whole log, since workers that abort at once separate each other's lines."""
    return any(f"what():  {_ERROR}".encode() in block for block in LogFile(attempt.err))


def _unsafe_probe_saw_an_update(attempt: Attempt) -> bool:
    for process in read_processes(attempt.probe):
        header = process.first(Header)
        if header and header.format == _UNSAFE_FORMAT and process.updates:
            return True
    return False
