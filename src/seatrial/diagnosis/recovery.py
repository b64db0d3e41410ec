"""Whether training went on after a position in one log."""

from collections import deque
from typing import NamedTuple

from seatrial.diagnosis.position import Position
from seatrial.logs.format_reader import FormatReader, Step

FINISHED = (
    r"(?i:(?:training|fine-?tuning) (?:is |has )?(?:complete|finished|done)"
    r"|(?:finished|done) training(?! epoch))"
    r"|'train_runtime': |exits successfully|Job completed successfully|`Trainer\.fit` stopped: "
)
_STEPS_TO_GO_ON = 3
"""One or two steps can still be logged by ranks that have not yet noticed a failure."""
_START_UP_BYTES = 8192
"""So much text between two steps may be that of a new start."""
# `print` holds lines back in a buffer, which is written out after the traceback when the process ends.
_SMALLEST_BUFFER_BYTES = 4096
_MOST_BUFFERED_BYTES = 16384


class _StepLine(NamedTuple):
    position: Position
    length: int


class Recovery:
    def __init__(self) -> None:
        self.first_step_at: Position | None = None
        self.last_step_at: Position | None = None
        self.finished_at: Position | None = None
        """Where the trainer last said that it had finished."""
        self._reader: FormatReader | None = None
        self._step = self._highest_step = -1
        self._started_at: Position | None = None
        """The first step of what may be the latest start of the trainer."""
        self._latest_steps: deque[Position] = deque(maxlen=_STEPS_TO_GO_ON)
        self._advances: deque[_StepLine] = deque()
        """The latest lines with a higher step than any before: just enough to overfill an output buffer."""
        self._advance_bytes = 0
        self._may_be_buffered = True

    @property
    def finished(self) -> bool:
        return self.finished_at is not None and not self._steps_follow(self.finished_at)

    def note_step(self, reader: FormatReader, step: Step, text: str, position: Position) -> None:
        """Note a step line. Steps that different readers found are not compared."""
        if reader is self._reader and step.step == self._step:
            return
        if reader is not self._reader:
            self._highest_step = -1
        after_pause = not self.last_step_at or position.offset - self.last_step_at.offset > _START_UP_BYTES
        if after_pause or step.step < self._step:
            self._started_at = position
        self._reader, self._step = reader, step.step
        self.first_step_at, self.last_step_at = self.first_step_at or position, position
        self._latest_steps.append(position)
        # Loggers and bars write each line at once.
        self._may_be_buffered = not (step.stamp or "%|" in text)
        if step.step > self._highest_step:
            self._highest_step = step.step
            self._add_advance(_StepLine(position, len(text)))

    def _add_advance(self, line: _StepLine) -> None:
        advances = self._advances
        advances.append(line)
        self._advance_bytes += line.length
        while (
            len(advances) > _STEPS_TO_GO_ON
            and self._advance_bytes - advances[0].length >= _MOST_BUFFERED_BYTES
        ):
            self._advance_bytes -= advances.popleft().length

    def went_on(self, position: Position) -> bool:
        """Tell whether steps, or the end of training, follow an error that may have been caught."""
        return self._steps_follow(position) or (self.finished_at is not None and self.finished_at > position)

    def got_further(self, position: Position) -> bool:
        """Tell whether training got further than before after a process had died, as it does on a restart."""
        if len(self._advances) < _STEPS_TO_GO_ON or self.first_step_at is None:
            return False
        # A step that reached the log before any buffer can have filled shows that the output is unbuffered.
        written_at_once = self.first_step_at < position and position.offset < _SMALLEST_BUFFER_BYTES
        if written_at_once or not self._may_be_buffered:
            return self._advances[-_STEPS_TO_GO_ON].position > position
        return self._advance_bytes >= _MOST_BUFFERED_BYTES and self._advances[0].position > position

    def restarted(self, position: Position) -> bool:
        """Tell whether training began anew after a signal. Some trainers just ignore one for a while."""
        return self.got_further(position) and self._started_at is not None and self._started_at > position

    def _steps_follow(self, position: Position) -> bool:
        return len(self._latest_steps) == _STEPS_TO_GO_ON and self._latest_steps[0] > position
