"""The diagnosis of a job that is still running, for the supervisor. It reads lines as the judge will."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.progress import Progress
from seatrial.diagnosis.reading import JOB_ERR, JOB_OUT, LogReader, patterns_for
from seatrial.diagnosis.table import is_waived
from seatrial.logs.format_reader import Step
from seatrial.logs.lines import Stream, without_escapes
from seatrial.runs.ending import Ending


class StepsSoFar(NamedTuple):
    name: str | None
    """The known format that they were read in."""
    iters: int
    """The last step. Of a rounded number it is the lowest reading, so that no run is stopped too early."""


class LiveDiagnosis:
    """`variables` holds the numbers that the format refers to by name, and may hold `resumed_from`."""

    def __init__(self, format: LogFormat, variables: Mapping[str, int], waive: Sequence[str] = ()) -> None:
        self._progress, self._waive = Progress(format), waive
        self._progress.set_variables(variables)
        found = Evidence(self._progress, Ending(), for_verdict=True)
        self._filter = patterns_for(format).filter
        self._readers = {"out": LogReader(found, JOB_OUT), "err": LogReader(found, JOB_ERR)}
        self._offsets = {"out": 0, "err": 0}
        self._crash: str | None = None
        self._crash_is_current = True

    @property
    def steps(self) -> StepsSoFar:
        return StepsSoFar(self._progress.reader.name, self._progress.reader.iters_at_least)

    def feed(self, line: str, stream: Stream) -> Step | None:
        """Read a line, and return the last step in it. A format that is only a guess so far gives none."""
        reader, latest = self._readers[stream], None
        block = without_escapes(line).replace("\r", "\n").encode(errors="replace") + b"\n"
        for offset, text, mask in self._filter.lines([block], reader.finder.wants_next):
            step = reader.read_line(self._offsets[stream] + offset, text, mask)
            if step and self._progress.reader.is_settled:
                latest = step._replace(step=step.step - self._progress.reader.best.rounding.below)
            if stream == "err":
                self._crash_is_current = False
        self._offsets[stream] += len(block)
        return latest

    @property
    def divergence(self) -> str | None:
        """Why the training has diverged. An overflow that the trainer may have skipped is no reason."""
        proof = self._progress.steps.divergence.so_far(for_verdict=True)
        if not (proof and self._progress.reader.is_settled):
            return None
        return f"the loss or gradient norm is not finite at step {proof[0].step.step}"

    @property
    def overflow_pending(self) -> bool:
        """Whether the latest step overflowed, so that it takes another to show that the weights are sound."""
        return self._progress.steps.divergence.is_pending

    def crash(self) -> str | None:
        """Return the words of the first crash in job.err that is not waived.

        A traceback counts from its first line. If its last line shows that it is waived, it stops counting.
        """
        if not self._crash_is_current:
            failures = self._readers["err"].finder.failures_so_far()
            self._crash = next((failure.headline for failure in failures if self._is_crash(failure)), None)
            self._crash_is_current = True
        return self._crash

    def _is_crash(self, failure: Failure) -> bool:
        if failure.line.is_warning or is_waived(failure.signature, self._waive):
            return False
        return failure.form in ("traceback", "abort", "launcher_exit")
