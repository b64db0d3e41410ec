"""Whether training went on after a place in one log."""

from collections import deque

from seatrial.logs.format_reader import Step

FILE = 1 << 48
"""A position is an offset in a log, plus this for each log that comes before it."""
FINISHED = (
    r"(?i:(?:training|fine-?tuning) (?:is |has )?(?:complete|finished|done)"
    r"|(?:finished|done) training(?! epoch))"
    r"|'train_runtime': |exits successfully|Job completed successfully|`Trainer\.fit` stopped: "
)
_STEPS = 3
_START_UP = 8192
"""So many bytes between two steps may be those of a new start."""
_SMALLEST_BUFFER, _TWO_BUFFERS = 4096, 16384


class Recovery:
    def __init__(self) -> None:
        self.first_step: int | None = None
        self.last_step: int | None = None
        self.finished_at: int | None = None
        """All three are positions. The last is where the trainer last said that it had finished."""
        self._latest: tuple[object, int] | None = None
        self._highest = -1
        self._last_start = -FILE
        self._changes: deque[int] = deque(maxlen=_STEPS)
        self._records: deque[tuple[int, int]] = deque()
        """The position and length of the latest lines that showed a higher step than any before."""
        self._record_bytes = 0
        self._may_be_buffered = True

    @property
    def finished(self) -> bool:
        return self.finished_at is not None and not self._steps_follow(self.finished_at)

    def note_step(self, counter: object, step: Step, text: str, position: int) -> None:
        """Note a step line. Numbers from different counters are not compared."""
        if self._latest == (counter, step.step):
            return
        if self._latest and self._latest[0] is not counter:
            self._highest = -1
        went_back = self._latest is not None and step.step < self._latest[1]
        if went_back or self.last_step is None or position - self.last_step > _START_UP:
            self._last_start = position
        self._latest, self.last_step = (counter, step.step), position
        self.first_step = position if self.first_step is None else self.first_step
        self._changes.append(position)
        # Loggers and bars write each line at once, but `print` holds lines back until the process ends.
        self._may_be_buffered = not (step.stamp or "%|" in text)
        if step.step > self._highest:
            self._highest = step.step
            self._records.append((position, len(text)))
            self._record_bytes += len(text)
            while len(self._records) > _STEPS and self._record_bytes - self._records[0][1] >= _TWO_BUFFERS:
                self._record_bytes -= self._records.popleft()[1]

    def went_on(self, position: int) -> bool:
        """Tell whether steps, or the end of training, follow what may be only a complaint."""
        return self._steps_follow(position) or (self.finished_at is not None and self.finished_at > position)

    def outlived(self, position: int) -> bool:
        """Tell whether training got further than before after a process had died, as it does on a restart."""
        if len(self._records) < _STEPS or self.first_step is None:
            return False
        if not self._may_be_buffered or (self.first_step < position and position % FILE < _SMALLEST_BUFFER):
            return self._records[-_STEPS][0] > position
        return self._record_bytes >= _TWO_BUFFERS and self._records[0][0] > position

    def restarted(self, position: int) -> bool:
        """Tell whether training began anew after a signal. Some trainers just ignore one for a while."""
        return self.outlived(position) and self._last_start > position

    def _steps_follow(self, position: int) -> bool:
        return len(self._changes) == _STEPS and self._changes[0] > position
