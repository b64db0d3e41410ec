"""Steps from TensorBoard's event files, copied into job.out so that the logs alone give the verdict."""

import math

from seatrial.job.logs import Logs
from seatrial.runs.event_files import EventFiles, Scalar
from seatrial.runs.markers import PREFIX, Problem

_READING_SECONDS = 1


class EventSteps:
    """Follows the scalar that `logs.tensorboard` names, from now on. `EVENT_STEP` matches its lines."""

    def __init__(self, logs: Logs, tag: str) -> None:
        self._logs, self._tag = logs, tag
        self._files = EventFiles(logs.attempt.spec.output_dir, only_new=True)
        self._last: Scalar | None = None
        self._read_at = -math.inf

    def follow(self, now: float) -> None:
        if now - self._read_at >= _READING_SECONDS:
            self._read_at = now
            self._copy_new_steps()

    def finish(self) -> None:
        """Copy the rest. Only now is damage sure: NFS may show a hole where another node is writing."""
        self._copy_new_steps()
        for damage in self._files.damaged[:1]:
            self._logs.mark(Problem(cause="no_evidence", message=damage))

    def _copy_new_steps(self) -> None:
        losses = [scalar for scalar in self._files.new_scalars() if scalar.is_named(self._tag)]
        lines = []
        for loss in sorted(losses, key=lambda scalar: scalar.step):
            last, line = self._last, f"{PREFIX}event file: step {loss.step}, loss {loss.value!r}"
            if last is None or loss.step > last.step:
                self._last = loss
                if last:
                    line += f", {max(loss.wall_time - last.wall_time, 0) / (loss.step - last.step):.6f} s"
            elif math.isfinite(loss.value):
                continue  # another rank's copy of a step
            lines.append(line)
        if lines:
            # The trainer may have left its last line unfinished.
            self._logs.out.write("\n".join(["", *lines, ""]).encode())
