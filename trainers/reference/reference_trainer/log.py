"""Log lines in the OmniDreams format, on stdout."""

import logging
import sys
import time

PER_STEP_LINES = 100
LATER_INTERVAL = 10

every_rank = logging.getLogger("reference_trainer")
rank_zero = every_rank.getChild("rank_zero")


def configure(rank: int) -> None:
    # A handler writes a line and its newline at once, so that ranks sharing a file do not interleave.
    handler = logging.StreamHandler(sys.stdout)
    prefix = "[%(asctime)s|%(levelname)s|reference_trainer/%(filename)s:%(lineno)d:%(funcName)s] "
    handler.setFormatter(logging.Formatter(prefix + "%(message)s", "%m-%d %H:%M:%S"))
    every_rank.handlers = [handler]
    every_rank.setLevel(logging.INFO)
    every_rank.propagate = False
    rank_zero.disabled = rank != 0


class StepLog:
    """A line for each of the first steps after a start, then one for every tenth."""

    def __init__(self, resumed_from: int) -> None:
        self._first = self._last = resumed_from
        self._clock = time.monotonic()

    def is_due(self, step: int) -> bool:
        return step - self._first <= PER_STEP_LINES or step % LATER_INTERVAL == 0

    def write(self, step: int, loss: float, grad_norm: float) -> None:
        now = time.monotonic()
        seconds = (now - self._clock) / (step - self._last)
        self._clock, self._last = now, step
        if (hit := step - self._first) <= PER_STEP_LINES:
            line = f"Iteration {step}: Hit counter: {hit}/{PER_STEP_LINES} | Loss: {loss:.4f}"
            line += f" | Time: {seconds:.2f}s"
        else:
            line = f"{step} : iter_speed {seconds:.2f} seconds per iteration | Loss: {loss:.4f}"
        rank_zero.info(f"{line} | Grad norm: {grad_norm:.4f}")
